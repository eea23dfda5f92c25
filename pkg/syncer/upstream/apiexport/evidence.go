package apiexport

import (
	"context"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// ConfirmRemoval reads the namespace's placement, or the detach request, again.
func (u *Upstream) ConfirmRemoval(ctx context.Context, source upstream.Source) (upstream.State, error) {
	state := upstream.Removed
	if u.config.Target.Detach() == "" {
		namespace, err := u.readHome(ctx, source.Shard, source.Key)
		if err != nil {
			return upstream.Idle, err
		}
		state = u.state(source, namespace)
	}
	if u.config.Target.Detach() == workload.DetachOrphan {
		return upstream.Orphaned, nil
	}
	return state, nil
}

// readHome also reads the SyncTarget if the namespace has left. The placer may
// have moved it for a detach that we have yet to see, and that keeps the copies.
func (u *Upstream) readHome(ctx context.Context, shard *upstream.Shard, key kube.Key) (*kube.Object, error) {
	namespace, _, err := shard.Read(ctx, key.Home())
	if err == nil && u.placements.state(namespace.Object) == upstream.Removed {
		_, err = u.config.Target.Live(ctx)
	}
	return namespace.Object, err
}

// Investigate asks the binding, since the object's own 404 could also be a withdrawn claim.
func (u *Upstream) Investigate(ctx context.Context, missing upstream.Missing) (upstream.Evidence, error) {
	key, shard := missing.Key, u.config.Sources.ShardOf(missing)
	before, bound, released := u.binding(key.Cluster)
	switch {
	case released || u.config.Target.Detach() == workload.DetachRemove:
		return upstream.Deleted, nil
	case shard == nil || !shard.Current(kube.APIBindings):
		return upstream.Unknown, nil
	case !bound:
		return u.census.investigate(ctx, shard, key.Cluster)
	case key.Resource != kube.Namespaces && u.elsewhere(shard, key):
		// Source or no source, the copy does not belong here. The placer releases sources while we are away.
		return u.confirmElsewhere(ctx, shard, key)
	case !shard.Current(key.Resource) || !before.showsAll(key.Resource):
		return upstream.Unknown, nil
	case time.Since(before.since) < claimSettle:
		return upstream.Unknown, retry.Later(claimSettle - time.Since(before.since))
	}

	if _, found, err := shard.Read(ctx, key); err != nil {
		return upstream.Unknown, err
	} else if found {
		shard.Relist(key.Resource)
		return upstream.Present, nil
	}
	after, found, err := shard.Read(ctx, kube.Key{Resource: kube.APIBindings, Cluster: key.Cluster, Name: before.name})
	switch {
	case err != nil:
		return upstream.Unknown, err
	case !found || consentOf(after.Object) != before.consent:
		return upstream.Unknown, upstream.ErrStale
	case !u.Finalizes(key.Resource) && (missing.Witnessed.After(before.since) || before.showsAll(kube.Namespaces) && u.emptying.took(shard, key)):
		return upstream.Deleted, nil
	}
	// What nobody saw being deleted may as well have been lost with a restored backup.
	return upstream.Vanished, nil
}

func (u *Upstream) confirmElsewhere(ctx context.Context, shard *upstream.Shard, key kube.Key) (upstream.Evidence, error) {
	namespace, err := u.readHome(ctx, shard, key)
	if err != nil {
		return upstream.Unknown, err
	}
	if u.placements.state(namespace) != upstream.Removed || u.config.Target.Detach() == workload.DetachOrphan {
		return upstream.Unknown, upstream.ErrStale
	}
	return upstream.Deleted, nil
}

// censusAge is how long one list of a shard's bindings answers for all the copies that ask.
const censusAge = 2 * time.Second

// bindingCensus proves that a workspace is no longer bound. Asking the workspace
// cannot: a deleted one answers 403, like one that we may not see.
type bindingCensus struct {
	mu    sync.Mutex
	shard *upstream.Shard
	taken time.Time
	bound map[string]bool
}

func (c *bindingCensus) investigate(ctx context.Context, shard *upstream.Shard, cluster string) (upstream.Evidence, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shard != shard || time.Since(c.taken) > censusAge {
		bindings, err := shard.ReadAll(ctx, kube.APIBindings)
		if err != nil {
			return upstream.Unknown, err
		}
		c.shard, c.taken, c.bound = shard, time.Now(), map[string]bool{}
		for _, binding := range bindings {
			c.bound[binding.Cluster] = true
		}
	}
	if c.bound[cluster] {
		shard.Relist(kube.APIBindings)
		return upstream.Unknown, upstream.ErrStale
	}
	return upstream.Vanished, nil
}
