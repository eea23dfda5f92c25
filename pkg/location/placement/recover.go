package placement

import (
	"cmp"
	"slices"
	"time"

	"github.com/syncer/syncer/internal/seal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// These are how long a target gets to write back the decision that it has on record.
const (
	// restoreWait is for the ready target that a namespace is known to run on.
	restoreWait = 30 * time.Second
	// recordWait is for any target, when nothing shows where a namespace runs.
	recordWait = 10 * time.Second
)

// believe chooses between our own last decision and the stored one. It reports false if there is neither.
func (r request) believe(ours decision) (workload.Placement, bool) {
	stored := r.current
	if !ours.undecided && stored.Serial <= ours.Serial {
		if sameGrant(stored.Next, ours.Next) {
			ours.Arrival = stored.Arrival
		}
		return ours.Placement, true
	}
	// A newer decision than ours is one that a target has written back from its record.
	switch seal.Check(stored, r.namespace(), r.targets.identity) {
	case seal.Sealed:
		return stored, true
	case seal.Granted:
		// It has no serial to tell its age by, so the finalizers must not contradict it.
		if len(r.contents().holders) == 0 || r.isHeldBy(stored.Target) {
			return stored, true
		}
	case seal.None:
	}
	if ours.undecided {
		return workload.Placement{}, false
	}
	return ours.Placement, true
}

// isHeldBy reports whether that target has its finalizer on something in the namespace.
func (r request) isHeldBy(grant *workload.Grant) bool {
	if grant == nil {
		return false
	}
	on := r.targets.named(grant.Name)
	return on != nil && slices.Contains(r.contents().holders, on.key)
}

// overtakesRecord reports whether a placer's first decision on a namespace could take it from a
// target that we know nothing of, because kcp has lost or reverted the decision that put it there.
func (r request) overtakesRecord(next, last workload.Placement) bool {
	alone := len(r.targets) == 1 && next.Target != nil
	return r.inherited && next.Serial != last.Serial && !alone && !r.isHeldBy(last.Target) && !r.isHeldBy(next.Target)
}

// recover works out where a namespace runs when neither we nor its annotation can say, so that
// losing the annotation moves nothing. It reports false while it is too early to act on that.
func (r request) recover() (workload.Placement, bool) {
	holds := r.contents()
	last := r.lastTarget(holds.holders)
	if last == nil {
		// The name may be that of a target which is no longer registered.
		guess := workload.Placement{Orphaned: r.current.Orphaned}
		if r.current.Target != nil {
			guess.Target = &workload.Grant{Name: r.current.Target.Name}
		}
		return guess, holds.whole || !r.inherited && r.current == workload.Placement{}
	}
	guess := workload.Placement{Target: &workload.Grant{Name: last.Name}, Orphaned: r.current.Orphaned}
	open, _ := r.open(r.readSelector())
	switch {
	case !holds.whole && !slices.Contains(holds.holders, last.key):
		return guess, false
	case open.named(last.Name) != nil || last.absent:
		return guess, true
	}
	// What a tenant can write earns no grant on a target that takes nothing new.
	return guess, last.ready && r.waited >= restoreWait
}

// lastTarget goes by the finalizers, and then by the state labels. Among several it takes the one that the annotation names.
func (r request) lastTarget(holders []string) *candidate {
	for _, keys := range [][]string{holders, r.labelled} {
		found := r.targets.where(func(c *candidate) bool { return slices.Contains(keys, c.key) })
		if r.current.Target != nil && found.named(r.current.Target.Name) != nil {
			return found.named(r.current.Target.Name)
		}
		if len(found) > 0 {
			return found[0]
		}
	}
	return nil
}

func (r request) namespace() seal.Namespace { return seal.Namespace{Cluster: r.cluster, UID: r.uid} }

// sealed returns a decision as it is stored. last is the one before it, if that can be believed.
// Serials follow the clock, so that they keep growing when the annotation was lost.
func (r request) sealed(next, last workload.Placement, now time.Time) workload.Placement {
	next.Serial = last.Serial
	if last.Serial == 0 || !sameGrant(last.Target, next.Target) || !sameGrant(last.Next, next.Next) {
		next.Serial = max(last.Serial+1, now.UnixMilli())
	}
	// Any registered target will do. The namespace's own is the one that stays registered for as long as it matters.
	by := cmp.Or(r.granted(next.Target), r.targets.named(last.Seal.Name))
	if by == nil && len(r.targets) == 0 {
		return next
	}
	if by == nil {
		by = r.targets[0]
	}
	return seal.Sign(next, r.namespace(), by.id)
}
