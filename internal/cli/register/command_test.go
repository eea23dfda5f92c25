package register

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/clitest"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/manifests"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func syncFlags(t *testing.T, flags ...string) *syncOptions {
	t.Helper()
	o, cmd := &syncOptions{}, &cobra.Command{}
	o.addFlags(cmd)
	if err := cmd.ParseFlags(append([]string{"--syncer-image=image", "-o-"}, flags...)); err != nil {
		t.Fatal(err)
	}
	if err := o.complete("west"); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestBadFlagsAreReportedTogether(t *testing.T) {
	err := clitest.Execute(NewCommand, "sync", "West_1", "--labels=region,a=b!", "--apiexports=kubernetes", "--replicas=-1", "--qps=-1",
		"-n", "Shop", "--feature-gates=On", "--kcp-user=bob", "--replace-resources")
	clitest.RequireError(t, err, `"West_1"`, "--syncer-image is required", "--output-file is required", `"region"`, `"a=b!"`, `"kubernetes"`,
		"--replicas", "--qps", `"Shop"`, `"On"`, "--kcp-user needs", "--replace-resources needs")
}

func TestLabelsAndExportsAreTakenAsTyped(t *testing.T) {
	o := syncFlags(t, "--labels=region = eu, old-", "--labels=empty=", "--apiexports= :Root:Compute:kubernetes, root:a:widgets.example.com")
	if diff := cmp.Diff(map[string]*string{"region": new("eu"), "old": nil, "empty": new("")}, o.labelChanges); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]kcp.ExportReference{kcp.RootCompute, {Path: "root:a", Name: "widgets.example.com"}}, o.exports); diff != "" {
		t.Error(diff)
	}
}

func TestRateLimitsAreRememberedUntilAFlagChangesThem(t *testing.T) {
	target := &workload.SyncTarget{}
	for _, run := range []struct{ flags, want []string }{
		{},
		{flags: []string{"--qps=2.5", "--burst=7"}, want: []string{"--qps=2.5", "--burst=7"}},
		{want: []string{"--qps=2.5", "--burst=7"}},
		{flags: []string{"--qps=0"}, want: []string{"--burst=7"}},
		{flags: []string{"--burst=0"}},
	} {
		o := syncFlags(t, run.flags...)
		s, err := syncsettings.Of(capability.V011, target)
		if err == nil {
			s, err = o.update(s)
		}
		got := slices.DeleteFunc(o.syncerArgs(s), func(arg string) bool { return !strings.HasPrefix(arg, "--qps") && !strings.HasPrefix(arg, "--burst") })
		if err != nil || !slices.Equal(got, run.want) {
			t.Fatalf("with %q the syncer gets %q (%v), want %q", run.flags, got, err, run.want)
		}
		target.Annotations = map[string]string{workload.AnnotationSettings: s.Encode(target.Identity())}
	}
}

func TestSupportedExportsOnV011(t *testing.T) {
	compute, own := workload.ExportReference{Path: "root:compute", Export: "kubernetes"}, workload.ExportReference{Export: "kubernetes"}
	type exports = []workload.ExportReference
	for name, test := range map[string]struct {
		flags, resources []string
		existing, want   exports
	}{
		"default":                   {want: exports{compute}},
		"resources add its own":     {resources: []string{"jobs.batch"}, want: exports{compute, own}},
		"an empty flag leaves that": {flags: []string{"--apiexports="}, existing: exports{compute}, want: exports{own}},
		"a rerun keeps them":        {resources: []string{"jobs.batch"}, existing: exports{own}, want: exports{own}},
	} {
		got := syncFlags(t, test.flags...).supportedExports(capability.V011, test.existing, syncsettings.Settings{Resources: test.resources})
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestExistingManifestFileBecomesPrivate(t *testing.T) {
	file := clitest.WriteFile(t, filepath.Join(t.TempDir(), "west.yaml"), "old and longer")
	if err := writePrivateFile(file, []byte("new")); err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(file)
	if data, _ := os.ReadFile(file); string(data) != "new" || info.Mode().Perm() != 0o600 {
		t.Errorf("the file holds %q with mode %s", data, info.Mode())
	}
}

func TestOutputFlagsAreChecked(t *testing.T) {
	clitest.RequireError(t, clitest.Execute(NewCommand, "sync", "west", "--syncer-image=image", "--format=json", "-o", "west.yaml", "--credentials-file=./west.yaml"),
		`"json" is none of helm, kustomize, manifest`, "must differ")
	clitest.RequireError(t, clitest.Execute(NewCommand, "sync", "west", "--syncer-image=image", "-o-", "--credentials-file", t.TempDir()), "--credentials-file", "is a directory")
	if o := syncFlags(t, "--format= Helm"); o.format != manifests.FormatHelm {
		t.Errorf("the format is %q", o.format)
	}
}

func TestReplicasNeverSyncAtOnce(t *testing.T) {
	for name, test := range map[string]struct {
		target workload.SyncTarget
		flags  []string
		want   int32
	}{
		"a new target":       {want: 2},
		"the stock plugin's": {target: workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{UID: "1"}}, want: 1},
		"election off":       {flags: []string{"--syncer-arg=--leader_elect=False"}, want: 1},
		"off and on again":   {flags: []string{"--syncer-arg=--leader-elect=0", "--syncer-arg=--leader-elect"}, want: 2},
		"none":               {flags: []string{"--syncer-arg=--leader-elect=false", "--replicas=0"}, want: 0},
	} {
		s, err := syncsettings.Of(capability.Set{}, &test.target)
		if err == nil {
			s, err = syncFlags(t, test.flags...).update(s)
		}
		if err != nil || s.Replicas != test.want {
			t.Errorf("%s: %d replicas, want %d: %v", name, s.Replicas, test.want, err)
		}
	}
	_, err := syncFlags(t, "--replicas=2").update(syncsettings.Settings{SyncerArgs: []string{"--leader-elect=false"}})
	clitest.RequireError(t, err, "use --replicas=1")
}
