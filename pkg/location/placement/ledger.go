package placement

import (
	"cmp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// ledger remembers the decisions of one term. They count the load, time each
// handover, and overrule whatever a tenant writes in their place.
type ledger struct {
	mu      sync.Mutex
	entries map[kube.Key]entry
	load    map[string]int
	// together holds, by workspace, the namespaces that stay with it.
	together map[string]sets.Set[kube.Key]
}

type entry struct {
	decision
	// uid is empty for a stored placement that is counted but not yet checked.
	uid types.UID
	// since is when the decision began to wait for its Next, or for none.
	since    time.Time
	together bool
}

func newLedger() *ledger {
	return &ledger{entries: map[kube.Key]entry{}, load: map[string]int{}, together: map[string]sets.Set[kube.Key]{}}
}

func (l *ledger) count(key kube.Key, stored workload.Placement, together bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(key, entry{decision: placed(stored), together: together})
}

func (l *ledger) forget(key kube.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.set(key, entry{})
	delete(l.entries, key)
}

// decided returns our own last decision on a namespace, if there is one.
func (l *ledger) decided(key kube.Key) (workload.Placement, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[key].Placement, l.entries[key].uid != "" && !l.entries[key].undecided
}

// decide takes one decision at a time, so that each sees the load of the last.
func (l *ledger) decide(key kube.Key, now time.Time, r request) decision {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.entries[key]
	if last.uid != r.uid {
		last = entry{decision: decision{undecided: true}}
	}
	believed, trusted := r.believe(last.decision)
	if trusted {
		r.current = believed
	}
	if last.waiting && last.undecided != trusted {
		r.waited = now.Sub(last.since)
	}
	r.load, r.siblings = l.load, func() (siblings []sibling) {
		for other := range l.together[key.Cluster] {
			if r.together && other != key {
				siblings = append(siblings, l.entries[other].Placement)
			}
		}
		return siblings
	}
	next := entry{decision: r.decide(trusted), uid: r.uid, since: now, together: r.together}
	if !next.undecided {
		next.Placement = r.sealed(next.Placement, believed, now)
		next.undecided = last.undecided && (!last.waiting || now.Sub(last.since) < recordWait) && r.overtakesRecord(next.Placement, believed)
	}
	if next.undecided {
		next.Placement, next.waiting = r.current, true // It still counts as load.
	}
	if last.waiting && last.undecided == next.undecided && (next.undecided || sameGrant(last.Next, next.Next)) {
		next.since = last.since
	}
	l.set(key, next)
	return next.decision
}

func sameGrant(a, b *workload.Grant) bool { return a == b || a != nil && b != nil && *a == *b }

// set must be called with the lock held.
func (l *ledger) set(key kube.Key, next entry) {
	l.weigh(l.entries[key].Placement, -1)
	l.weigh(next.Placement, 1)
	l.entries[key] = next
	switch family := l.together[key.Cluster]; {
	case next.together && family == nil:
		l.together[key.Cluster] = sets.New(key)
	case next.together:
		family.Insert(key)
	case len(family.Delete(key)) == 0:
		delete(l.together, key.Cluster)
	}
}

func (l *ledger) weigh(p workload.Placement, weight int) {
	if grant := cmp.Or(p.Next, p.Target); grant != nil {
		if l.load[grant.Name] += weight; l.load[grant.Name] == 0 {
			delete(l.load, grant.Name)
		}
	}
}
