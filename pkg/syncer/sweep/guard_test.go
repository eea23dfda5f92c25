package sweep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/test/fakeapi"
)

// fixture is a running guard, and the cluster that stores its ledger.
type fixture struct {
	*guard
	t    *testing.T
	stop func()

	mu          sync.Mutex
	stored      *corev1.ConfigMap
	broken      bool
	requests    int
	total       int
	unjudged    int
	allSourced  bool
	annotations map[string]string
	requeued    []kube.Key
}

func withGuard(t *testing.T, budget Budget, total int, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, total: total, stop: func() {}}
		f.restart(budget)
		test(f)
	})
}

func (f *fixture) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fixture) restart(budget Budget) {
	f.stop()
	f.guard = newGuard(guardConfig{
		budget: budget, board: health.NewBoard(logr.Discard()),
		ledger: newLedger(kube.Client{URL: "https://cluster.test", Transport: fakeapi.Transport(f.serve)}, "own", workload.Identity{Name: "west"}),
		target: func() (t *workload.SyncTarget) {
			f.locked(func() {
				t = &workload.SyncTarget{ObjectMeta: metav1.ObjectMeta{Name: "west", Annotations: f.annotations}}
			})
			return t
		},
		copies:    func() (n int) { f.locked(func() { n = f.total }); return n },
		doubtful:  func() (n map[string]int) { f.locked(func() { n = map[string]int{"tenant": f.unjudged} }); return n },
		accounted: func(string) (ok bool) { f.locked(func() { ok = f.allSourced }); return ok },
		requeue:   func(key kube.Key) { f.locked(func() { f.requeued = append(f.requeued, key) }) },
	})
	f.stop = fakeapi.Run(f.t, f.run)
}

func (f *fixture) serve(req *http.Request) (*http.Response, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests++
	switch {
	case f.broken:
		return fakeapi.Refuse(apierrors.NewServiceUnavailable("it is down"))
	case req.Method == http.MethodPatch:
		f.stored = &corev1.ConfigMap{}
		if err := json.NewDecoder(req.Body).Decode(f.stored); err != nil {
			return nil, err
		}
	case f.stored == nil:
		return fakeapi.Refuse(apierrors.NewNotFound(kube.ConfigMaps, path.Base(req.URL.Path)))
	}
	return fakeapi.Reply(f.stored)
}

// keyOf puts a name such as other/a in that workspace.
func keyOf(name string) kube.Key {
	workspace, _, found := strings.Cut(name, "/")
	if !found {
		workspace = "tenant"
	}
	return kube.Key{Resource: kube.Secrets, Cluster: workspace, Namespace: "default", Name: name}
}

func (f *fixture) vanish(names ...string) {
	for _, name := range names {
		f.suspect(keyOf(name), suspectID{uid: types.UID("uid-" + name)})
	}
}

// sweep does what the controller does with a suspect whose grace is over.
func (f *fixture) sweep(want error, names ...string) {
	f.t.Helper()
	for _, name := range names {
		err := f.admit(context.Background(), keyOf(name))
		if !errors.Is(err, want) {
			f.t.Fatalf("admitting %s gave %v, want %v", name, err, want)
		}
		if err == nil {
			f.locked(func() { f.total-- })
			f.clear(keyOf(name))
		}
	}
}

// shown returns the board's messages for a condition, once the guard has had its turn.
func (f *fixture) shown(condition string) (text string) {
	time.Sleep(2 * guardTick)
	synctest.Wait()
	for _, issue := range f.board.Issues() {
		if issue.Condition == condition {
			text += issue.Message + "\n" + issue.Full
		}
	}
	return text
}

func (f *fixture) annotate(name, value string) {
	f.locked(func() { f.annotations = map[string]string{name: value} })
	f.shown("")
}

func TestBudget(t *testing.T) {
	for _, tc := range []struct {
		name                  string
		budget                Budget
		waiting, spent, total int
		want                  bool
	}{
		{"at both limits", Budget{5, 50}, 5, 0, 10, false},
		{"over the count alone", Budget{5, 50}, 6, 0, 1000, true},
		{"over the share alone", Budget{5, 50}, 3, 0, 5, true},
		{"earlier deletions add to the count", Budget{5, 50}, 1, 5, 1000, true},
		{"the share is of what there was", Budget{25, 50}, 1, 4, 6, false},
		{"nothing waits", Budget{5, 50}, 0, 9, 1, false},
		{"zero allows none", Budget{0, 100}, 1, 0, 1000, true},
		{"a share of 100 allows all", Budget{25, 100}, 7, 3, 7, false},
	} {
		if got := tc.budget.exceeded(tc.waiting, tc.spent, tc.total); got != tc.want {
			t.Errorf("%s: exceeded = %t", tc.name, got)
		}
	}
}

func TestOverBudgetNotEvenTheFirstCopyGoes(t *testing.T) {
	withGuard(t, Budget{2, 100}, 10, func(f *fixture) {
		f.vanish("a", "b", "c")
		f.sweep(errHeld, "a", "b", "c")
		for _, want := range []string{"3 copies", "held-deletions west --approve", "secrets tenant|default/b"} {
			if got := f.shown(workload.ConditionDeletionsAllowed); !strings.Contains(got, want) {
				f.t.Errorf("%q is missing from %q", want, got)
			}
		}
	})
}

func TestFirstSuspectsWaitForTheRestToBeJudged(t *testing.T) {
	withGuard(t, Budget{2, 100}, 10, func(f *fixture) {
		f.locked(func() { f.unjudged = 5 })
		f.vanish("a")
		f.sweep(retry.Later(recheck), "a")
		time.Sleep(maxDoubt - time.Minute)
		f.sweep(retry.Later(recheck), "a")
		if got := f.shown(workload.ConditionDeletionsAllowed); got != "" {
			f.t.Errorf("doubt alone has stopped the sweep: %s", got)
		}
		time.Sleep(time.Minute)
		f.sweep(nil, "a")
	})
}

func TestSpendingOutlivesARestartButNotTheHour(t *testing.T) {
	budget := Budget{2, 100}
	for wait, want := range map[time.Duration]error{59 * time.Minute: errHeld, 61 * time.Minute: nil} {
		withGuard(t, budget, 10, func(f *fixture) {
			f.vanish("a", "b")
			f.sweep(nil, "a", "b")
			f.stop()
			time.Sleep(wait)
			f.restart(budget)
			f.vanish("c")
			f.sweep(want, "c")
		})
	}
}

func TestDeletionIsChargedOnceHoweverOftenWeCrash(t *testing.T) {
	withGuard(t, Budget{2, 100}, 10, func(f *fixture) {
		for range 3 {
			f.restart(Budget{2, 100})
			f.vanish("a", "b")
			if err := f.admit(f.t.Context(), keyOf("a")); err != nil {
				f.t.Fatal(err)
			}
		}
		f.sweep(nil, "a", "b")
	})
}

func TestGuardStaysStoppedUntilEverySourceIsBack(t *testing.T) {
	budget := Budget{2, 100}
	withGuard(t, budget, 10, func(f *fixture) {
		f.vanish("a", "b", "c")
		f.sweep(errHeld, "a")
		f.clear(keyOf("c"))
		time.Sleep(2 * budgetWindow)
		f.sweep(errHeld, "a", "b")

		f.restart(budget)
		time.Sleep(time.Minute) // However slowly the suspects are found again.
		f.vanish("a")
		f.sweep(errHeld, "a")

		f.clear(keyOf("a"))
		f.locked(func() { f.allSourced = true })
		if got := f.shown(workload.ConditionDeletionsAllowed); got != "" {
			f.t.Errorf("the board still says %q", got)
		}
		f.restart(budget)
		f.vanish("d")
		f.sweep(nil, "d")
	})
}

func TestApprovalCoversExactlyTheCopiesShown(t *testing.T) {
	withGuard(t, Budget{0, 100}, 10, func(f *fixture) {
		f.vanish("a")
		outdated := workload.HeldDigest(f.shown(workload.ConditionDeletionsAllowed))
		f.vanish("b")
		f.annotate(workload.AnnotationApprovedDeletions, outdated)
		f.sweep(errHeld, "a", "b")

		f.annotate(workload.AnnotationApprovedDeletions, " "+strings.ToUpper(workload.HeldDigest(f.shown(workload.ConditionDeletionsAllowed))))
		if got := f.shown(workload.ConditionDeletionsAllowed); got != "" || len(f.requeued) != 2 || f.holds(keyOf("a")) {
			f.t.Errorf("after approval the board says %q, and %v were queued", got, f.requeued)
		}
		f.sweep(nil, "a", "b")

		// The annotation is still there when other copies of the same names vanish.
		f.suspect(keyOf("a"), suspectID{uid: "new-a"})
		f.suspect(keyOf("b"), suspectID{uid: "new-b"})
		f.shown("")
		f.sweep(errHeld, "a", "b")
	})
}

func TestFailingLedgerAdmitsNothingAndIsNotHammered(t *testing.T) {
	for _, loaded := range []bool{false, true} {
		withGuard(t, Budget{1000, 100}, 1000, func(f *fixture) {
			if loaded {
				f.shown("")
			}
			f.locked(func() { f.broken, f.requests = true, 0 })
			for i := range 100 {
				f.vanish(fmt.Sprint(i))
				if err := f.admit(f.t.Context(), keyOf(fmt.Sprint(i))); !apierrors.IsServiceUnavailable(err) {
					f.t.Fatalf("admit gave %v", err)
				}
			}
			f.locked(func() {
				if f.broken = false; f.requests != 1 {
					f.t.Errorf("100 suspects cost %d requests", f.requests)
				}
			})
			if issues := fmt.Sprint(f.board.Issues()); !strings.Contains(issues, "it is down") {
				f.t.Errorf("the board has %s", issues)
			}
			time.Sleep(ledgerBackoff.First)
			f.sweep(nil, "0")
			if got := f.shown(workload.ConditionSyncing); got != "" {
				f.t.Errorf("the board still says %q", got)
			}
		})
	}
}

func TestIdleGuardWritesNothing(t *testing.T) {
	withGuard(t, Budget{2, 100}, 10, func(f *fixture) {
		time.Sleep(time.Hour)
		if f.stop(); f.requests != 1 || f.stored != nil {
			f.t.Errorf("it sent %d requests and stored %v", f.requests, f.stored)
		}
	})
}

func TestLongListIsCutButApprovedWhole(t *testing.T) {
	withGuard(t, Budget{0, 100}, 1000, func(f *fixture) {
		for i := range maxListed + 7 {
			f.vanish(fmt.Sprintf("%04d", i))
		}
		message := f.shown(workload.ConditionDeletionsAllowed)
		if !strings.HasSuffix(message, "\nand 7 more") {
			f.t.Errorf("it ends in %q", message[len(message)-40:])
		}
		f.annotate(workload.AnnotationApprovedDeletions, workload.HeldDigest(message))
		f.sweep(nil, fmt.Sprintf("%04d", maxListed+6))
	})
}

func TestLedgerSkipsLinesThatAreNoTimes(t *testing.T) {
	withGuard(t, Budget{2, 100}, 10, func(f *fixture) {
		f.stop()
		f.stored = &corev1.ConfigMap{Data: map[string]string{deletionsKey: "edited by hand\r\nsome-uid " + time.Now().Format(time.RFC3339) + "\r\n"}}
		f.restart(Budget{2, 100})
		f.vanish("a")
		f.sweep(nil, "a")
		f.vanish("b")
		f.sweep(errHeld, "b")
	})
}

func TestOneWorkspacesLossHoldsOnlyItsOwn(t *testing.T) {
	withGuard(t, Budget{3, 50}, 100, func(f *fixture) {
		f.vanish("a", "b", "c", "d", "quiet/revoked")
		f.locked(func() { f.unjudged = 4 })
		f.sweep(errHeld, "a")
		f.sweep(nil, "quiet/revoked")
		f.shown("")
		f.restart(Budget{3, 50})
		f.vanish("a")
		f.sweep(errHeld, "a")

		// Long after, what it still holds makes no large loss of two small ones.
		f.vanish("b", "c", "d")
		time.Sleep(maxDoubt + time.Second)
		f.vanish("second/a", "third/a")
		f.sweep(nil, "second/a", "third/a")
	})
}

func TestOneWorkspaceCannotUseUpTheBudget(t *testing.T) {
	withGuard(t, Budget{3, 50}, 100, func(f *fixture) {
		f.vanish("a", "b", "c")
		f.sweep(nil, "a", "b", "c")
		f.vanish("quiet/revoked")
		f.sweep(nil, "quiet/revoked")
	})
}

func TestLossAcrossWorkspacesHoldsAll(t *testing.T) {
	for name, lost := range map[string][]string{
		"three workspaces":    {"a", "b", "c", "d", "second/a", "third/a"},
		"two over the budget": {"a", "b", "c", "d", "second/a", "second/b", "second/c", "second/d"},
		"a little from each":  {"a", "second/a", "third/a", "fourth/a"},
	} {
		t.Run(name, func(t *testing.T) {
			withGuard(t, Budget{3, 50}, 100, func(f *fixture) {
				f.vanish(lost...)
				f.sweep(errHeld, lost...)
			})
		})
	}
}
