package tmc

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// removalLag is how long after a fault a removal can still be its effect.
const removalLag = 15 * time.Second

// faults is what tells a removal that somebody wanted from one that a fault caused.
type faults struct {
	target *workload.SyncTarget
	// verdictsAt is when we last saw kcp accept or stop accepting an API.
	verdictsAt time.Time
	grace      time.Duration
}

// hold reports whether a removal made at that time should wait. kcp removes
// everything from a target that misses heartbeats or has an API it does not
// accept, and takes that back when the target is well again. Those times are
// in the target's conditions, so a restart does not cut a hold short.
func (f faults) hold(removed, now time.Time) bool {
	t := f.target
	if t.Spec.Unschedulable || t.Spec.EvictAfter != nil && t.Spec.EvictAfter.Time.Before(now) {
		return false
	}
	causedBy := func(fault time.Time, ongoing bool) bool {
		return removed.Before(fault.Add(removalLag)) && (ongoing || now.Before(fault.Add(f.grace)))
	}
	ready := t.Condition(workload.ConditionReady)
	verdictsAt := t.Condition(workload.ConditionAPIsCompatible).LastTransitionTime.Time
	if f.verdictsAt.After(verdictsAt) {
		verdictsAt = f.verdictsAt
	}
	return ready.Status != corev1.ConditionTrue || causedBy(ready.LastTransitionTime.Time, false) || causedBy(verdictsAt, unaccepted(t) != "")
}

func (u *Upstream) faults() faults {
	u.mu.Lock()
	defer u.mu.Unlock()
	return faults{target: u.config.Target.Current(), verdictsAt: u.verdictsAt, grace: u.config.RemovalGrace}
}
