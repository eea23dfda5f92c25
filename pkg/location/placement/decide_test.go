package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/seal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// location drives the real ledger and liveness with a clock of its own.
type location struct {
	now      time.Time
	targets  map[string]*workload.SyncTarget
	silent   map[string]bool
	heard    map[string]heartbeat
	fleet    fleet
	ledger   *ledger
	requests map[string]*request
	holds    map[string]*contents
}

func newLocation(names ...string) *location {
	l := &location{
		now: epoch, targets: map[string]*workload.SyncTarget{}, silent: map[string]bool{}, heard: map[string]heartbeat{},
		ledger: newLedger(), requests: map[string]*request{}, holds: map[string]*contents{},
	}
	for _, name := range names {
		l.register(name)
	}
	l.pass(0)
	return l
}

func (l *location) register(name string) {
	l.targets[name] = &workload.SyncTarget{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(fmt.Sprint(name, l.now)), Labels: map[string]string{"name": name},
			Annotations: map[string]string{workload.AnnotationCluster: "location"},
		},
		Status: workload.SyncTargetStatus{SyncedResources: []workload.SyncedResource{{Group: "apps", Resource: "deployments", State: workload.ResourceAccepted}}},
	}
}

func (l *location) drain(name string) {
	l.targets[name].Spec = workload.SyncTargetSpec{Unschedulable: true, EvictAfter: &metav1.Time{Time: l.now.Add(time.Hour)}}
}

func (l *location) add(name string) *request {
	holds := &contents{whole: true, kinds: []schema.GroupResource{kube.Deployments}}
	l.holds[name], l.requests[name] = holds, &request{cluster: "tenant", uid: types.UID(name), contents: func() contents { return *holds }}
	l.requests[name].needs = func() corev1.ResourceList { return nil }
	return l.requests[name]
}

// pass lets time go by in steps, with a heartbeat from each live target and a decision on each namespace.
func (l *location) pass(d time.Duration) {
	for end := l.now.Add(d); ; l.now = l.now.Add(5 * time.Second) {
		l.step()
		if !l.now.Before(end) {
			return
		}
	}
}

func (l *location) step() {
	l.fleet = nil
	for name, t := range l.targets {
		if !l.silent[name] {
			// Their clocks are years off.
			t.Status.LastSyncerHeartbeatTime = &metav1.Time{Time: l.now.AddDate(-len(name), 0, 0)}
		}
		l.fleet = append(l.fleet, newCandidate(t, l.now))
	}
	slices.SortFunc(l.fleet, func(a, b *candidate) int { return strings.Compare(a.Name, b.Name) })
	l.fleet.judge(l.heard, l.now)
	for _, c := range l.fleet {
		l.heard[c.Name] = c.heard
	}
	for name, r := range l.requests {
		r.targets = l.fleet
		r.current = l.ledger.decide(kube.Key{Cluster: r.cluster, Name: name}, l.now, *r).Placement
	}
}

// elect starts a new placer, which knows only what is stored.
func (l *location) elect() {
	l.ledger, l.heard = newLedger(), map[string]heartbeat{}
	for name, r := range l.requests {
		l.ledger.count(kube.Key{Cluster: r.cluster, Name: name}, r.current, r.together)
	}
}

func where(p workload.Placement) (text string) {
	if p.Target != nil {
		text = p.Target.Name
	}
	if p.Next != nil {
		text += ">" + p.Next.Name
	}
	return text
}

func (r *request) require(t *testing.T, want, reason string) {
	t.Helper()
	if where(r.current) != want || !strings.Contains(r.current.Reason, reason) || reason == "" && r.current.Reason != "" {
		t.Fatalf("placed as %s, want %q with the reason %q", r.current, want, reason)
	}
}

// onWest returns a location in which one namespace runs on west.
func onWest(others ...string) (*location, *request) {
	l := newLocation("west")
	r := l.add("shop")
	l.pass(0)
	for _, name := range others {
		l.register(name)
	}
	l.pass(0)
	return l, r
}

func (l *location) counts() map[string]int {
	counts := map[string]int{}
	for _, r := range l.requests {
		counts[where(r.current)]++
	}
	return counts
}

func TestNamespacesAreSpreadEvenlyAlsoByANewPlacer(t *testing.T) {
	l := newLocation("a", "b")
	for i := range 20 {
		l.add(fmt.Sprint("early-", i))
	}
	l.pass(0)
	l.register("c")
	l.elect()
	for i := range 13 {
		l.add(fmt.Sprint("late-", i))
	}
	l.pass(0)
	if got := fmt.Sprint(l.counts()); got != "map[a:11 b:11 c:11]" {
		t.Errorf("the targets hold %s", got)
	}
}

func TestDrainWaitsForTheNextTargetToBeReady(t *testing.T) {
	l, r := onWest("east")
	l.drain("west")
	l.pass(4 * time.Minute)
	r.require(t, "west>east", "west is draining")
	l.elect()
	l.pass(4 * time.Minute)
	r.require(t, "west>east", "west is draining")
	r.current.Arrival.Ready = true
	l.pass(0)
	r.require(t, "east", "")
}

func TestHandoverTimeoutStartsAgainForEachNextTarget(t *testing.T) {
	l, r := onWest()
	l.drain("west")
	l.pass(4 * time.Minute)
	r.require(t, "west", "cordoned, draining or not ready")
	l.register("east")
	l.pass(4 * time.Minute)
	r.require(t, "west>east", "moving")
	l.register("north")
	l.targets["east"].Spec.Unschedulable = true
	r.current.Arrival.Ready = true
	l.pass(4 * time.Minute)
	r.require(t, "west>north", "moving")
	l.pass(time.Minute)
	r.require(t, "north", "")
}

func TestOnlyADrainTakesDownWhatHasNowhereToGo(t *testing.T) {
	l, r := onWest()
	r.selector = "name=typo"
	l.pass(time.Hour)
	r.require(t, "west", `matches the selector "name=typo"`)
	r.selector = ""
	l.drain("west")
	l.pass(5 * time.Minute)
	r.require(t, "", "cordoned, draining or not ready")
}

func TestUncordonCallsAMoveOff(t *testing.T) {
	l, r := onWest("east")
	l.drain("west")
	l.pass(time.Minute)
	l.targets["west"].Spec = workload.SyncTargetSpec{}
	l.pass(0)
	r.require(t, "west", "")
}

func TestVolumesMoveOnlyWhenToldTo(t *testing.T) {
	for cause, apply := range map[string]func(*location, *request){
		"drain":    func(l *location, _ *request) { l.drain("west") },
		"failover": func(l *location, _ *request) { l.silent["west"] = true },
		"selector": func(_ *location, r *request) { r.selector = "name=east" },
		"missing API": func(l *location, _ *request) {
			l.targets["west"].Status.SyncedResources[0].State = workload.ResourceIncompatible
		},
		"unregistered": func(l *location, _ *request) { delete(l.targets, "west") },
	} {
		t.Run(cause, func(t *testing.T) {
			l, r := onWest("east")
			l.holds["shop"].whole = false
			apply(l, r)
			l.pass(time.Hour)
			r.require(t, "west", "")
			l.holds["shop"].whole, l.holds["shop"].stateful = true, true
			l.pass(time.Hour)
			r.require(t, "west", workload.AnnotationMovable)
			r.movable = true
			l.pass(6 * time.Minute)
			r.require(t, "east", "")
		})
	}
}

func TestOrphanedNamespaceWaitsForItsCluster(t *testing.T) {
	l, r := onWest("east")
	l.targets["west"].Annotations[workload.AnnotationDetach] = workload.DetachOrphan
	l.drain("west")
	l.pass(time.Minute)
	delete(l.targets, "west")
	l.elect()
	l.pass(time.Hour)
	r.require(t, "west", "left running")
	l.register("west")
	l.silent["west"] = true
	l.pass(time.Minute)
	r.require(t, "west", "left running")
	l.silent["west"] = false
	l.pass(0)
	if r.require(t, "west", ""); r.granted(r.current.Target) == nil {
		t.Error("the new registration got no grant")
	}
}

func TestFailingAPIMovesNothingButTakesNothingNew(t *testing.T) {
	l, r := onWest("east")
	l.targets["west"].Status.SyncedResources[0].State = workload.ResourcePending
	l.targets["east"].Spec.Unschedulable = true
	needy, plain := l.add("needy"), l.add("plain")
	l.holds["plain"].kinds = nil
	l.pass(time.Hour)
	r.require(t, "west", "")
	plain.require(t, "west", "")
	needy.require(t, "", "west lacks deployments.apps")
}

func TestFailoverWaitsForTheToleration(t *testing.T) {
	for setting, after := range map[string]time.Duration{"": 6 * time.Minute, " 1M 30S\n": 150 * time.Second, "0": time.Minute} {
		l, r := onWest("east")
		l.targets["west"].Annotations[workload.AnnotationFailoverAfter] = setting
		l.silent["west"] = true
		l.pass(after - 5*time.Second)
		r.require(t, "west", "")
		l.pass(5 * time.Second)
		r.require(t, "east", "")
	}
}

func TestTargetThatNeverFailsOverStillLetsGoOfDeletedObjects(t *testing.T) {
	for setting, mistaken := range map[string]bool{"Never": false, "5": true, "-1m": true} {
		l, r := onWest("east")
		l.targets["west"].Annotations[workload.AnnotationFailoverAfter] = setting
		l.silent["west"] = true
		l.pass(time.Hour)
		r.require(t, "west", "")
		if west := l.fleet.named("west"); !west.absent || (west.mistake != "") != mistaken {
			t.Errorf("with %q, absent is %t and the mistake is %q", setting, west.absent, west.mistake)
		}
	}
}

func TestNothingMovesWhenMostTargetsFallSilent(t *testing.T) {
	l, r := onWest("a", "b", "c")
	for _, name := range []string{"west", "a", "b"} {
		l.silent[name] = true
		l.pass(15 * time.Second)
	}
	l.pass(time.Hour)
	r.require(t, "west", "so are most clusters")

	l.silent["a"] = false
	l.pass(4 * time.Minute)
	r.require(t, "west", "so are most clusters")
	l.pass(2 * time.Minute)
	r.require(t, "a", "")
}

func TestLongDeadTargetsDoNotStopAFailover(t *testing.T) {
	l, r := onWest("dead", "east")
	l.silent["dead"] = true
	l.pass(time.Hour)
	l.silent["west"] = true
	l.pass(6 * time.Minute)
	r.require(t, "east", "")
}

func TestWipedPlacementIsFoundAgainByItsFinalizers(t *testing.T) {
	l, r := onWest("east")
	r.current, l.holds["shop"].holders = workload.Placement{}, []string{l.fleet.named("west").key}
	l.elect()
	l.pass(0)
	r.require(t, "west", "")
}

// Whatever a tenant writes, and whenever the placer changes, a cordoned target never gets a grant.
func TestTenantEditsEarnNoGrant(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	l, r := onWest("reserved")
	l.targets["reserved"].Spec.Unschedulable = true
	l.pass(0)
	reserved := l.fleet.named("reserved")
	grants := []*workload.Grant{nil, r.current.Target, {Name: "reserved"}, new(reserved.id.Grant("tenant", "other")), new(reserved.id.Grant("other", "shop"))}
	for range 2000 {
		r.current = workload.Placement{Target: grants[random.IntN(len(grants))], Next: grants[random.IntN(len(grants))], Arrival: workload.Arrival{Ready: true}}
		r.selector = []string{"", "name=reserved", "("}[random.IntN(3)]
		*l.holds["shop"] = contents{whole: random.IntN(4) > 0, stateful: random.IntN(2) > 0, holders: []string{reserved.key}}
		if random.IntN(2) == 0 {
			l.elect()
		}
		l.pass(0)
		if r.granted(r.current.Target) == l.fleet.named("reserved") || r.granted(r.current.Next) == l.fleet.named("reserved") {
			t.Fatalf("placed as %s", r.current)
		}
	}
}

// BenchmarkPlacer is the placer's own work for 100 targets and 10,000 namespaces, without any request.
func BenchmarkPlacer(b *testing.B) {
	build := func() *location {
		l := newLocation()
		for i := range 100 {
			l.register(fmt.Sprint("target-", i))
		}
		for i := range 10_000 {
			l.add(fmt.Sprint("namespace-", i))
		}
		return l
	}
	b.Run("place", func(b *testing.B) {
		for b.Loop() {
			build().step()
		}
	})
	b.Run("review", func(b *testing.B) {
		l := build()
		l.step()
		for b.Loop() {
			l.step()
		}
	})
}

func TestUnreadableSelectorHoldsUpNoMove(t *testing.T) {
	for name, tc := range map[string]struct{ before, binding, want string }{
		"the last one holds":  {"name in (west, north)", "name=east", "north"},
		"or else the binding": {"", "name=north", "north"},
		"or else none":        {"", "(", "east"},
	} {
		t.Run(name, func(t *testing.T) {
			l, r := onWest("east", "north")
			r.selector = tc.before
			l.pass(0)
			r.selector, r.bindingSelector = "region: eu", tc.binding
			l.elect()
			l.pass(time.Hour)
			r.require(t, "west", "is not a label selector")
			l.silent["west"] = true
			l.pass(6 * time.Minute)
			r.require(t, tc.want, "is not a label selector")
		})
	}
}

func TestNewPlacerMovesNothingForAnAnnotationThatItCannotBelieve(t *testing.T) {
	for _, evidence := range []string{"finalizer", "label"} {
		l, r := onWest("east")
		west, east := l.fleet.named("west"), l.fleet.named("east")
		other := request{cluster: "tenant", uid: "other", targets: l.fleet}
		if r.inherited, r.labelled = true, []string{west.key}; evidence == "finalizer" {
			r.labelled = []string{east.key}
		}
		for _, stored := range []workload.Placement{
			{}, {Reason: "x"}, {Target: &workload.Grant{Name: "east"}}, other.sealed(workload.Placement{Target: other.grant(east)}, workload.Placement{}, l.now),
		} {
			before := r.current.Serial
			r.current, *l.holds["shop"] = stored, contents{}
			l.elect()
			if l.pass(time.Minute); r.current != stored {
				t.Fatalf("it decided %s before the caches had loaded", r.current)
			}
			if l.holds["shop"].whole = true; evidence == "finalizer" {
				l.holds["shop"].holders = []string{west.key}
			}
			l.pass(0)
			if r.require(t, "west", ""); r.current.Serial <= before || seal.Check(r.current, r.namespace(), l.fleet.identity) != seal.Sealed {
				t.Fatalf("it wrote %s", r.current)
			}
		}
	}
}

func TestCordonedTargetGetsTimeToRestoreItsDecision(t *testing.T) {
	l, r := onWest("east")
	l.targets["west"].Spec.Unschedulable = true
	recorded := r.current
	r.current, l.holds["shop"].holders = workload.Placement{Reason: "x"}, []string{l.fleet.named("west").key}
	l.elect()
	l.pass(restoreWait - 5*time.Second)
	r.require(t, "", "x")
	r.current = recorded
	l.pass(time.Hour)
	r.require(t, "west", "")
}

func TestPlacerFollowsTheNewestSealedDecision(t *testing.T) {
	l, r := onWest("east")
	old := r.current
	r.selector = "name=east"
	l.pass(6 * time.Minute)
	newest := r.current
	r.selector, r.current = "", old
	l.pass(0)
	r.require(t, "east", "")
	r.current = old
	l.elect()
	l.pass(0)
	r.current = newest
	l.pass(0)
	r.require(t, "east", "")
}

func TestVolumesAreNotForgottenWhileTheirTargetIsAway(t *testing.T) {
	l, r := onWest("east")
	r.volumes, l.silent["west"] = true, true
	l.pass(2 * time.Minute)
	r.volumes = false
	l.pass(time.Hour)
	r.require(t, "west", workload.AnnotationMovable)
}

func TestNewPlacerLetsARecordComeBackBeforeItDecidesBlindly(t *testing.T) {
	for name, lose := range map[string]func(*location, *request){
		"wiped": func(_ *location, r *request) { r.current = workload.Placement{} },
		"copied": func(l *location, r *request) {
			r.current, r.labelled = workload.Placement{}, []string{l.fleet.named("east").key}
		},
		"reverted": func(_ *location, r *request) {
			r.current = r.sealed(workload.Placement{}, workload.Placement{}, epoch.Add(-time.Hour))
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, r := onWest("east")
			recorded := r.current
			r.inherited = true
			lose(l, r)
			lost := r.current
			l.elect()
			if l.pass(recordWait - 5*time.Second); r.current != lost {
				t.Fatalf("it decided %s", r.current)
			}
			r.current = recorded
			l.pass(time.Hour)
			r.require(t, "west", "")

			lose(l, r)
			l.elect()
			l.pass(recordWait)
			r.require(t, "east", "")
		})
	}
}

func TestDecisionWithoutASealYieldsToTheFinalizers(t *testing.T) {
	l, r := onWest("east")
	r.current, l.holds["shop"].holders = workload.Placement{Target: r.grant(l.fleet.named("east"))}, []string{l.fleet.named("west").key}
	l.elect()
	l.pass(0)
	r.require(t, "west", "")
}

func TestDrainMovesDataWhoseDecisionWasLost(t *testing.T) {
	l, r := onWest("east")
	l.drain("west")
	l.silent["west"], l.targets["west"].Annotations[workload.AnnotationMovable] = true, "true"
	r.current, *l.holds["shop"] = workload.Placement{}, contents{whole: true, stateful: true, holders: []string{l.fleet.named("west").key}}
	l.elect()
	l.pass(time.Hour)
	r.require(t, "east", "")
}
