package apiexport

import (
	"context"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Facts come from the source, its binding and its namespace.
func (u *Upstream) Facts(source upstream.Source) lifecycle.Facts {
	namespace, _ := source.Shard.Get(source.Key.Home())
	return u.facts(source, namespace.Object)
}

func (u *Upstream) facts(source upstream.Source, namespace *kube.Object) lifecycle.Facts {
	if IsMirror(source.Object) {
		return lifecycle.Facts{Kind: lifecycle.Other, Source: lifecycle.Standing, Detach: u.Detach(), Released: true}
	}
	f := lifecycle.Facts{
		Kind: lifecycle.KindOf(source.Key.Resource, source.Object), Released: !source.HasFinalizer(u.finalizer),
		Source: lifecycle.Standing, Detach: u.Detach(),
	}
	switch binding, bound, released := u.binding(source.Key.Cluster); {
	case source.DeletionTimestamp != nil || released:
		f.Source = lifecycle.Deleting
	case !bound:
	case !binding.shows(source.Key.Resource) || !binding.shows(kube.Namespaces),
		namespace == nil && u.ClaimGap(source.Key.Cluster, kube.Namespaces) != "":
		f.Placement = lifecycle.Hidden
	default:
		f.Placement = u.placement(namespace)
	}
	if source.Abridged && !source.Oversize && f.Wanted() {
		f.Source = lifecycle.SourceUnknown // The rest of it is being read.
	}
	return f
}

// Confirm reads the SyncTarget last. The placer may have moved the namespace
// for a detach that we have yet to see, and that may keep the copies.
func (u *Upstream) Confirm(ctx context.Context, source upstream.Source) (live upstream.Source, f lifecycle.Facts, err error) {
	live, key := source, source.Key
	binding, bound, _ := u.binding(key.Cluster)
	if bound && binding.shows(key.Resource) || source.HasFinalizer(u.finalizer) {
		if live, err = source.Reread(ctx); err != nil {
			return source, f, err
		}
	}
	if f = u.Facts(live); f.Source == lifecycle.Deleting {
		return live, f, nil
	}
	namespace, _ := source.Shard.Get(key.Home())
	if key == key.Home() {
		namespace = live
	} else if !f.Detach.Begun() {
		namespace, _, err = source.Shard.Read(ctx, key.Home())
	}
	if err == nil {
		err = u.reader.Refresh(ctx, u.config.Target)
	}
	return live, u.facts(live, namespace.Object), err
}

// Lingers is for the claimed objects that kcp v0.26 and v0.27 show after their binding has gone.
func (u *Upstream) Lingers(source upstream.Source) bool {
	loaded := source.Shard.Current(kube.APIBindings) // Asked before the cache, which may load meanwhile.
	_, bound, released := u.binding(source.Key.Cluster)
	return loaded && !bound && !released && claimIndex(source.Key.Resource) >= 0 && source.DeletionTimestamp == nil
}

// Detach reads the SyncTarget.
func (u *Upstream) Detach() lifecycle.Detach {
	return lifecycle.ReadDetach(u.config.Target.Current().Annotations)
}

// KindsKnown is false until the export has been read, and while there is none.
func (u *Upstream) KindsKnown() bool { return u.config.Sources.Copied(kube.Secrets) }

// OutlivedNamespace reports whether the caches show a source but not its namespace, although they would if it existed.
func (u *Upstream) OutlivedNamespace(source upstream.Source) bool {
	loaded := source.Shard.Current(kube.Namespaces) // Asked before the cache, which may load meanwhile.
	if _, exists := source.Shard.Get(source.Key.Home()); exists || source.Key.Namespace == "" {
		return false
	}
	binding, bound, released := u.binding(source.Key.Cluster)
	return loaded && (released || bound && binding.showsAll(kube.Namespaces))
}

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

// IsMirror reports whether an upstream object only shows one in a cluster. It is never synced down.
func IsMirror(object *kube.Object) bool {
	_, mirror := object.Mirror()
	return mirror
}
