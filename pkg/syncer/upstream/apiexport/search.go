package apiexport

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Search asks the binding, since the object's own 404 could also be a withdrawn claim.
func (u *Upstream) Search(ctx context.Context, missing upstream.Missing) (f lifecycle.Facts, err error) {
	key, shard := missing.Key, u.config.Sources.ShardOf(missing)
	f.Source = lifecycle.Missing
	switch binding, bound, released := u.binding(key.Cluster); {
	case released:
		f.Source = lifecycle.Deleted
	case u.Detach() == lifecycle.DetachRemove:
		err = u.reader.Refresh(ctx, u.config.Target)
	case shard == nil && !bound:
		f.Source, err = u.searchUnlisted(ctx, key.Cluster)
	case shard == nil || !shard.Current(kube.APIBindings):
	case !bound && slices.ContainsFunc(u.config.Sources.Shards(), func(other *upstream.Shard) bool { return other.Loading(kube.APIBindings) }):
		// The annotation that names its shard may be wrong.
	case !bound:
		f.Source, err = lifecycle.Vanished, u.listed.requireUnbound(ctx, shard, key.Cluster)
	case key.Resource != kube.Namespaces && u.placementOf(shard, key) == lifecycle.Elsewhere:
		// Source or no source, the copy does not belong here. The placer releases sources while we are away.
		f.Placement, err = u.readPlacement(ctx, shard, key)
	case shard.Current(key.Resource) && binding.showsAll(key.Resource):
		f.Source, err = u.readMissing(ctx, shard, missing, binding)
	}
	f.Detach = u.Detach()
	return f, err
}

func (u *Upstream) placementOf(shard *upstream.Shard, key kube.Key) lifecycle.Placement {
	namespace, _ := shard.Get(key.Home())
	return u.placement(namespace.Object)
}

func (u *Upstream) readPlacement(ctx context.Context, shard *upstream.Shard, key kube.Key) (lifecycle.Placement, error) {
	namespace, _, err := shard.Read(ctx, key.Home())
	if err != nil {
		return lifecycle.PlacementUnknown, err
	}
	if u.placement(namespace.Object) != lifecycle.Elsewhere {
		return lifecycle.PlacementUnknown, upstream.ErrStale
	}
	return lifecycle.Elsewhere, u.reader.Refresh(ctx, u.config.Target)
}

// readMissing believes "not found" only if the tenant's consent was the same before and after it.
func (u *Upstream) readMissing(
	ctx context.Context, shard *upstream.Shard, missing upstream.Missing, before binding,
) (lifecycle.Source, error) {
	key := missing.Key
	if wait := claimSettle - time.Since(before.since); wait > 0 {
		return lifecycle.Missing, retry.Later(wait)
	}
	if _, found, err := shard.Read(ctx, key); err != nil {
		return lifecycle.Missing, err
	} else if found {
		shard.Relist(key.Resource)
		return lifecycle.Missing, generation.ErrPresent
	}
	after, found, err := shard.Read(ctx, kube.Key{Resource: kube.APIBindings, Cluster: key.Cluster, Name: before.name})
	switch {
	case err != nil:
		return lifecycle.Missing, err
	case !found || accessOf(after.Object) != before.access:
		return lifecycle.Missing, upstream.ErrStale
	case u.Finalizes(key.Resource):
		// Our finalizer would have held it for an ordinary deletion.
	case missing.Witnessed.After(before.since), before.showsAll(kube.Namespaces) && u.namespaceDeletions.include(shard, key):
		return lifecycle.Deleted, nil
	}
	// What nobody saw being deleted may as well have been lost with a restored backup.
	return lifecycle.Vanished, nil
}

// listAge is how long one list of a shard's bindings answers for all the copies that ask.
const listAge = 2 * time.Second

// boundWorkspaces proves that a workspace is no longer bound. Asking the workspace
// cannot: a deleted one answers 403, like one that we may not see.
type boundWorkspaces struct {
	mu    sync.Mutex
	shard *upstream.Shard
	taken time.Time
	bound map[string]bool
}

func (w *boundWorkspaces) requireUnbound(ctx context.Context, shard *upstream.Shard, cluster string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shard != shard || time.Since(w.taken) > listAge {
		bindings, err := shard.ReadAll(ctx, kube.APIBindings)
		if err != nil {
			return err
		}
		w.shard, w.taken, w.bound = shard, time.Now(), map[string]bool{}
		for _, binding := range bindings {
			w.bound[binding.Cluster] = true
		}
	}
	if w.bound[cluster] {
		shard.Relist(kube.APIBindings)
		return upstream.ErrStale
	}
	return nil
}
