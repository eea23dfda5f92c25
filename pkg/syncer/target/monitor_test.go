package target

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/fakeapi"
)

const interval = 20 * time.Second

// fixture is a running monitor and the kcp that holds its SyncTarget.
type fixture struct {
	t       *testing.T
	board   *health.Board
	monitor *Monitor
	ended   atomic.Bool

	mu              sync.Mutex
	stored          workload.SyncTarget
	failure         *apierrors.StatusError
	beats, verdicts int
}

func withMonitor(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, board: health.NewBoard(logr.Discard())}
		f.stored.ObjectMeta = metav1.ObjectMeta{Name: "west", UID: "ours", ResourceVersion: "1"}
		f.stored.Status.Conditions = []workload.Condition{{Type: workload.ConditionReady, Status: corev1.ConditionTrue, Reason: "FromKCP"}}
		var err error
		f.monitor, err = Await(t.Context(), Config{
			Client: kube.Client{URL: "https://kcp.test", Transport: fakeapi.Transport(f.serve)}, Board: f.board,
			Identity: workload.Identity{Cluster: "location", Name: "west", UID: "ours"}, HeartbeatInterval: interval,
		})
		if err != nil {
			t.Fatal(err)
		}
		fakeapi.Run(t, func(ctx context.Context) {
			f.monitor.Run(ctx)
			f.ended.Store(true)
		})
		f.after(time.Second, func() {})
		test(f)
	})
}

// after lets time pass, and then gives a function the server to itself.
func (f *fixture) after(wait time.Duration, use func()) {
	time.Sleep(wait)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	use()
}

func (f *fixture) serve(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.failure != nil:
		return fakeapi.Refuse(f.failure)
	case req.URL.Query().Has("watch"):
		body, events := io.Pipe()
		context.AfterFunc(req.Context(), func() { events.CloseWithError(req.Context().Err()) })
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	case req.URL.Query().Has("fieldSelector"):
		return fakeapi.Reply(map[string][]workload.SyncTarget{"items": {f.stored}})
	case req.Method == http.MethodGet:
		return fakeapi.Reply(f.stored)
	}
	var patch statusPatch
	if err := json.NewDecoder(req.Body).Decode(&patch); err != nil {
		return nil, err
	}
	if m := patch.Metadata; m.UID != "" && m.UID != f.stored.UID || m.ResourceVersion != "" && m.ResourceVersion != f.stored.ResourceVersion {
		return fakeapi.Refuse(apierrors.NewConflict(workload.SyncTargets.GroupResource(), "west", io.EOF))
	}
	if patch.Status.Conditions == nil {
		f.beats++
	} else {
		f.verdicts++
		f.stored.Status.Conditions = patch.Status.Conditions
	}
	f.bump()
	return fakeapi.Reply(f.stored)
}

func (f *fixture) bump() {
	version, _ := strconv.Atoi(f.stored.ResourceVersion)
	f.stored.ResourceVersion = strconv.Itoa(version + 1)
}

func (f *fixture) unready() (text string) {
	for _, issue := range f.board.Issues() {
		if issue.Unready {
			text += issue.Message
		}
	}
	return text
}

func TestHealthyTargetGetsOnlyHeartbeats(t *testing.T) {
	withMonitor(t, func(f *fixture) {
		f.after(10*interval, func() {
			if f.beats != 11 || f.verdicts != 1 || f.stored.Condition(workload.ConditionSyncing).Status != corev1.ConditionTrue {
				f.t.Errorf("%d heartbeats and %d other writes left %+v", f.beats, f.verdicts, f.stored.Status.Conditions)
			}
		})
	})
}

func TestOutageIsWaitedOutAndEndsInAPromptHeartbeat(t *testing.T) {
	withMonitor(t, func(f *fixture) {
		f.after(0, func() { f.failure = apierrors.NewServiceUnavailable("it is down") })
		f.after(time.Hour, func() {
			if f.failure, f.beats = nil, 0; f.ended.Load() || !strings.Contains(f.unready(), "it is down") {
				f.t.Errorf("ended is %t, and the board says %q", f.ended.Load(), f.unready())
			}
		})
		f.after(outageBackoff.Max+tick, func() {
			if f.beats != 1 || f.unready() != "" {
				f.t.Errorf("it sent %d heartbeats, and the board says %q", f.beats, f.unready())
			}
		})
	})
}

func TestLostAccessEndsTheRunAndNamesBothWaysOut(t *testing.T) {
	for name, lose := range map[string]func(*fixture){
		"deleted":  func(f *fixture) { f.failure = apierrors.NewNotFound(workload.SyncTargets.GroupResource(), "west") },
		"revoked":  func(f *fixture) { f.failure = apierrors.NewUnauthorized("no") },
		"replaced": func(f *fixture) { f.stored.UID = "another" },
	} {
		withMonitor(t, func(f *fixture) {
			f.after(0, func() { lose(f); f.beats = 0 })
			f.after(interval, func() {
				if said := f.unready(); !f.ended.Load() || f.beats > 0 || !strings.Contains(said, "sync west") || !strings.Contains(said, "detach west --force") {
					f.t.Errorf("%s: ended is %t after %d heartbeats, and the board says %q", name, f.ended.Load(), f.beats, said)
				}
			})
		})
	}
}

func TestConditionsFollowLastingIssuesAndSpareOthers(t *testing.T) {
	withMonitor(t, func(f *fixture) {
		issue := health.Issue{Condition: workload.ConditionSyncing, Reason: "Broken", Message: "it broke"}
		f.board.Set("blip", issue)
		f.after(settle/2, func() { f.board.Resolve("blip") })
		f.board.Set("starting", health.Issue{Condition: workload.ConditionAPIsImported, Pending: true})
		f.after(5*time.Second, func() {
			if f.verdicts != 1 {
				f.t.Error("a blip or a part that is starting caused a write")
			}
			f.stored.Status.Conditions[0].Reason = "ChangedUnseen"
			f.bump()
		})
		f.board.Set("fault", issue)
		f.after(5*time.Second, func() {
			if f.stored.Condition(workload.ConditionSyncing).Message != "it broke" || f.stored.Condition(workload.ConditionReady).Reason != "ChangedUnseen" {
				f.t.Errorf("the conditions are %+v", f.stored.Status.Conditions)
			}
		})
	})
}

func TestConditionsThatMakeKCPEvictAreNeverOurs(t *testing.T) {
	for _, evicting := range []string{"SyncerReady", "APIImporterReady", "HeartbeatHealthy", workload.ConditionReady} {
		if slices.Contains(ours, evicting) {
			t.Errorf("%s is written", evicting)
		}
	}
}

func TestOnlyTheTwoModesBeginADetach(t *testing.T) {
	for value, want := range map[string]string{"": "", " Remove": workload.DetachRemove, "orphan": workload.DetachOrphan, "true": "", "false": ""} {
		m := &Monitor{current: &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{workload.AnnotationDetach: value}}}}
		if got := m.Detach(); got != want {
			t.Errorf("%q counts as %q, want %q", value, got, want)
		}
	}
}
