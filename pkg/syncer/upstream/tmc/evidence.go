package tmc

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	// removalLag is how long after a fault a removal can still be its effect.
	removalLag = 15 * time.Second
	// holdRecheck is how long a failed read of the SyncTarget is not repeated.
	holdRecheck = 5 * time.Second
)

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

// held never says no without a new read of the SyncTarget: after an outage the
// removals can arrive before the news that we were away.
func (u *Upstream) held(ctx context.Context, removed time.Time) bool {
	decide := func() bool {
		u.mu.Lock()
		defer u.mu.Unlock()
		return faults{target: u.config.Target.Current(), verdictsAt: u.verdictsAt, grace: u.config.RemovalGrace}.hold(removed, time.Now())
	}
	if decide() {
		return true
	}
	u.mu.Lock()
	failing := time.Since(u.unreadableAt) < holdRecheck
	u.mu.Unlock()
	if failing {
		return true
	}
	if _, err := u.config.Target.Live(ctx); err != nil {
		u.mu.Lock()
		u.unreadableAt = time.Now()
		u.mu.Unlock()
		return true
	}
	return decide()
}

// ConfirmRemoval holds a removal that a fault caused, and otherwise reads the source again.
func (u *Upstream) ConfirmRemoval(ctx context.Context, source upstream.Source) (upstream.State, error) {
	if u.held(ctx, source.DeletionTimestamp.Time) {
		return upstream.Held, nil
	}
	if u.config.Target.Detach() == workload.DetachOrphan {
		return upstream.Orphaned, nil
	}
	live, err := source.Reread(ctx)
	if err != nil {
		return upstream.Idle, err
	}
	return u.State(live), nil
}

// Investigate never finds an ordinary deletion: our finalizer would have held the source for us.
func (u *Upstream) Investigate(ctx context.Context, missing upstream.Missing) (upstream.Evidence, error) {
	key, shard := missing.Key, u.config.Sources.ShardOf(missing)
	if shard == nil || !shard.Current(key.Resource) {
		return upstream.Unknown, nil
	}
	_, found, err := shard.Read(ctx, key)
	if retry.Classify(err) == retry.RouteMissing && key.Namespace != "" {
		// A deleted workspace has no routes. It has no namespaces either, and those need no binding.
		if _, placed, namespaceErr := shard.Read(ctx, key.NamespaceKey()); !placed && namespaceErr == nil {
			err = nil
		}
	}
	switch {
	case err != nil:
		return upstream.Unknown, err
	case found:
		shard.Relist(key.Resource)
		return upstream.Present, nil
	}
	return upstream.Vanished, nil
}
