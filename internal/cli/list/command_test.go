package list

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestASilentTargetIsNotListedAsReady(t *testing.T) {
	now := time.Now()
	target := &workload.SyncTarget{Status: workload.SyncTargetStatus{
		LastSyncerHeartbeatTime: &metav1.Time{Time: now},
		Conditions:              []workload.Condition{{Type: workload.ConditionReady, Status: "True"}},
	}}
	if fresh, stale := summarize(target, now), summarize(target, now.Add(2*time.Minute)); fresh != "Ready" || stale != "NotReady" {
		t.Errorf("it is %s, and two minutes later %s", fresh, stale)
	}
}

func TestFailingObjectsAreListed(t *testing.T) {
	if got := details(workload.Condition{Message: "2 objects cannot be synced:\none\ntwo"}); got != "\n  one\n  two" {
		t.Errorf("got %q", got)
	}
}

func TestProblemsAreListedWithoutControlCharacters(t *testing.T) {
	target := &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: "west"}}
	target.Status.Conditions = []workload.Condition{{Type: "Syncing", Status: "False", Message: "bad\x1b[2J name\nmore"}}
	var out strings.Builder
	if err := printTable(terminal.Console{Out: &out}, []*workload.SyncTarget{target}, nil, time.Now()); err != nil {
		t.Fatal(err)
	}
	if !strings.HasSuffix(out.String(), "\nwest: Syncing is False: bad [2J name\n") {
		t.Errorf("printed %q", out.String())
	}
}
