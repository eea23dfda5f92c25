package fate

import (
	"context"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Surroundings rules out kcp's own reasons to delete a mirror. Each begins with the deletion of something
// else, which cannot be undone, so live reads that are made afterwards cannot miss it, as the caches could.
func (j Judge) Surroundings(ctx context.Context, mirror upstream.Source, owners ...upstream.Source) (lifecycle.Surroundings, error) {
	namespace, found := mirror.Shard.Get(mirror.Key.NamespaceKey())
	bindings := j.Sources.List(kube.APIBindings, mirror.Key.Cluster, "")
	if !found || len(bindings) == 0 {
		return lifecycle.Going, nil
	}
	for _, cached := range append(append(bindings, namespace), owners...) {
		if cached.Object == nil {
			continue
		}
		live, found, err := cached.Shard.Read(ctx, cached.Key)
		if err != nil {
			return lifecycle.SurroundingsUnknown, err
		}
		if !found || live.UID != cached.UID || live.DeletionTimestamp != nil {
			return lifecycle.Going, nil
		}
	}
	return lifecycle.Intact, nil
}

// DeleteMirrored carries out a lifecycle.Delete of what a mirror shows, and refuses any other decision.
func (j Judge) DeleteMirrored(ctx context.Context, d lifecycle.Decision, real downstream.Member) error {
	if d.Action != lifecycle.Delete {
		return fmt.Errorf("not deleting %s, since %s", real.Key, d.Reason)
	}
	klog.FromContext(ctx).V(2).Info("Deleting what a mirror shows", "object", real.Key.String(), "cause", d.Reason)
	return j.Cluster.DeleteRelated(ctx, real.Key, real.UID)
}
