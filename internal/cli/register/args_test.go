package register

import (
	"slices"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/cli/syncsettings"
)

func TestSyncerArgsComeLastAndStayText(t *testing.T) {
	o := syncFlags(t, "--syncer-arg=--namespace-labels=a=b, c=$(D)", "--syncer-arg", " network-policy=false ")
	s, err := o.update(syncsettings.Settings{SyncerArgs: []string{"--earlier"}})
	args := o.syncerArgs(s)
	if want := []string{"--namespace-labels=a=b, c=$$(D)", "--network-policy=false"}; err != nil || !slices.Equal(args[len(args)-2:], want) || slices.Contains(args, "--earlier") {
		t.Errorf("got %q, %v", args, err)
	}
}

func TestSyncerArgsAreKeptUntilDropped(t *testing.T) {
	earlier := syncsettings.Settings{SyncerArgs: []string{"--pod-security=restricted"}}
	if s, _ := syncFlags(t).update(earlier); len(s.SyncerArgs) != 1 {
		t.Errorf("a second run left %q", s.SyncerArgs)
	}
	if s, _ := syncFlags(t, "--syncer-arg=").update(earlier); len(s.SyncerArgs) != 0 {
		t.Errorf("an empty flag left %q", s.SyncerArgs)
	}
}

func TestBadSyncerArgsAreNamed(t *testing.T) {
	_, err := syncsettings.ParseSyncerArgs([]string{"--workers 4", "--resources=pods", "--sync_target_uid=x"})
	for _, want := range []string{`"--workers 4" is not one flag`, "use --resources", "cannot set --sync_target_uid"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s is not in: %v", want, err)
		}
	}
}
