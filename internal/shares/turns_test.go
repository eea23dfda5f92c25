package shares

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
)

const tick = 200 * time.Millisecond

// rota polls turns as the controller does, with each share in force at once.
type rota struct {
	turns
	now time.Time
}

func newRota() *rota { return &rota{now: time.Unix(1e9, 0)} }

// pass returns whose turns began. The demand is asked for at each tick.
func (r *rota) pass(d time.Duration, at func(tick int) demand) string {
	var began []string
	for i := range int(d / tick) {
		r.now = r.now.Add(tick)
		if turn := r.advance(r.now, at(i)); turn != "" && r.ends.IsZero() {
			began = append(began, turn)
		}
		r.inForce(r.now)
	}
	return strings.Join(began, "")
}

func shortIn(generation int64, namespaces ...string) map[string][]downstream.Member {
	short := map[string][]downstream.Member{}
	for _, namespace := range namespaces {
		short[namespace] = []downstream.Member{{Object: &kube.Object{ObjectMeta: metav1.ObjectMeta{UID: "uid", Generation: generation}}}}
	}
	return short
}

func steady(d demand) func(int) demand { return func(int) demand { return d } }

func TestFullWorkspaceIsQuietUntilSomethingChanges(t *testing.T) {
	r := newRota()
	for _, step := range []struct {
		when string
		demand
		want string
	}{
		{"at first", demand{short: shortIn(1, "a", "b"), state: "full"}, "ab"},
		{"with nothing new", demand{short: shortIn(1, "a", "b"), state: "full"}, ""},
		{"after a pod has ended", demand{short: shortIn(1, "a", "b"), state: "room"}, "ab"},
		{"after the workloads were edited", demand{short: shortIn(2, "a", "b"), state: "room"}, "ab"},
	} {
		if got := r.pass(time.Minute, steady(step.demand)); got != step.want || r.pending() {
			t.Errorf("%s the turns are %q, want %q; more are pending: %t", step.when, got, step.want, r.pending())
		}
	}
}

func TestBusyNamespacesTakeTurns(t *testing.T) {
	got := newRota().pass(time.Minute, func(i int) demand { return demand{short: shortIn(1, "a", "b", "c"), state: fmt.Sprint(i)} })
	if !strings.HasPrefix(got, strings.Repeat("abc", 8)) {
		t.Errorf("the turns are %q", got)
	}
}

func TestNamespaceThatAsksGetsOneTurnBesideBusyOnes(t *testing.T) {
	for askAt := range 20 {
		got := newRota().pass(time.Minute, func(i int) demand {
			d := demand{short: shortIn(1, "a", "b"), state: fmt.Sprint(i)}
			if i == askAt {
				d.asked = sets.New("z")
			}
			return d
		})
		if strings.Count(got, "z") != 1 || strings.Index(got, "z") > 4 {
			t.Errorf("when z asks at tick %d, the turns are %q", askAt, got)
		}
	}
}

func TestBriefLackOfPodsIsNotWorthATurn(t *testing.T) {
	r := newRota()
	if got := r.pass(shortAfter, steady(demand{short: shortIn(1, "a")})) + r.pass(time.Minute, steady(demand{})); got != "" || r.pending() {
		t.Errorf("the turns are %q", got)
	}
}

func TestTurnRunsOnlyOnceItIsInForce(t *testing.T) {
	r, d := newRota(), demand{short: shortIn(1, "a", "b")}
	var got []string
	for range 10 {
		r.now = r.now.Add(time.Minute)
		got = append(got, r.advance(r.now, d))
	}
	if slices.Contains(got, "b") || got[9] != "a" {
		t.Errorf("the turns are %q", got)
	}
}
