package tmc

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Facts reads the virtual workspace's view, in which a deletion and a removal
// from this target both show as a deletion timestamp. Only a real deletion
// comes with a grace period.
func (u *Upstream) Facts(source upstream.Source) lifecycle.Facts {
	f := lifecycle.Facts{
		Kind: lifecycle.KindOf(source.Key.Resource, source.Object), Released: !source.HasFinalizer(u.finalizer),
		Source: lifecycle.Standing, Placement: lifecycle.Here, Detach: u.Detach(),
	}
	marked := source.DeletionTimestamp != nil
	// kcp marks no cluster-scoped kind but volumes, so there the grace period is all we see.
	neverMarked := source.Namespace == "" && source.Key.Resource != kube.Namespaces && source.Annotations[u.hold] == ""
	switch {
	case source.DeletionGracePeriodSeconds != nil && (marked || neverMarked):
		f.Source = lifecycle.Deleting
	case marked && u.faults().hold(source.DeletionTimestamp.Time, time.Now()):
		f.Placement = lifecycle.Evicted
	case marked:
		f.Placement = lifecycle.Elsewhere
	case f.Detach.Begun():
		f.Detach = lifecycle.DetachPending
	}
	return f
}

// Confirm reads the SyncTarget first: after an outage the removals can arrive before the news that we were away.
func (u *Upstream) Confirm(ctx context.Context, source upstream.Source) (upstream.Source, lifecycle.Facts, error) {
	if u.Facts(source).Source != lifecycle.Deleting {
		if err := u.reader.Refresh(ctx, u.config.Target); err != nil {
			return source, lifecycle.Facts{}, err
		}
	}
	live, err := source.Reread(ctx)
	if err != nil {
		return source, lifecycle.Facts{}, err
	}
	f := u.Facts(live)
	if f.Placement == lifecycle.Elsewhere && !f.Detach.Begun() && source.Key.Namespace != "" {
		// kcp moves whole namespaces. On an object alone, the mark is an annotation that a tenant has copied there.
		namespace, shown, err := source.Shard.Read(ctx, source.Key.NamespaceKey())
		if err != nil {
			return source, lifecycle.Facts{}, err
		}
		if shown && namespace.DeletionTimestamp == nil {
			f.Placement = lifecycle.PlacementUnknown
		}
	}
	return live, f, nil
}

// Search never finds an ordinary deletion: our finalizer would have held the source for us.
func (u *Upstream) Search(ctx context.Context, missing upstream.Missing) (lifecycle.Facts, error) {
	f, shard := lifecycle.Facts{Source: lifecycle.Missing}, u.config.Sources.ShardOf(missing)
	var err error
	switch {
	case u.Detach() == lifecycle.DetachRemove:
		err = u.reader.Refresh(ctx, u.config.Target)
	case shard != nil && shard.Current(missing.Key.Resource):
		f.Source, err = lifecycle.Vanished, requireGone(ctx, shard, missing.Key)
	}
	f.Detach = u.Detach()
	return f, err
}

func requireGone(ctx context.Context, shard *upstream.Shard, key kube.Key) error {
	_, found, err := shard.Read(ctx, key)
	if found {
		shard.Relist(key.Resource)
		return generation.ErrPresent
	}
	if retry.Classify(err) == retry.RouteMissing && key.Namespace != "" {
		// A deleted workspace has no routes. It has no namespaces either, and those need no binding.
		if _, placed, namespaceErr := shard.Read(ctx, key.NamespaceKey()); !placed && namespaceErr == nil {
			return nil
		}
	}
	return err
}

// Detach reads the SyncTarget.
func (u *Upstream) Detach() lifecycle.Detach {
	return lifecycle.ReadDetach(u.config.Target.Current().Annotations)
}

// KindsKnown is false until kcp has listed the target's APIs, and they are followed.
func (u *Upstream) KindsKnown() bool { return u.kindsKnown.Load() }

// Lingers is false, since kcp v0.11 shows only what is placed here.
func (u *Upstream) Lingers(upstream.Source) bool { return false }

// ClaimGap is empty, since kcp v0.11 asks tenants for no claims.
func (u *Upstream) ClaimGap(string, schema.GroupResource) string { return "" }

// State sums up Facts.
func (u *Upstream) State(source upstream.Source) upstream.State {
	return generation.State(u.Facts(source))
}

// ConfirmRemoval sums up Confirm.
func (u *Upstream) ConfirmRemoval(ctx context.Context, source upstream.Source) (upstream.State, error) {
	return generation.ConfirmedState(u.Confirm(ctx, source))
}

// Investigate sums up Search.
func (u *Upstream) Investigate(ctx context.Context, missing upstream.Missing) (upstream.Evidence, error) {
	return generation.Evidence(u.Search(ctx, missing))
}
