package mirror

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

func (c *Controller) act(ctx context.Context, what action, v view) (err error) {
	switch what {
	case create:
		return c.create(ctx, v)
	case update:
		return c.update(ctx, v)
	case restart:
		return c.restart(ctx, v)
	case terminate:
		err = v.mirror.Delete(ctx)
	case release:
		err = v.mirror.RemoveFinalizer(ctx, c.finalizer)
	case remove:
		err = v.mirror.RemoveMirror(ctx, c.finalizer)
	}
	if retry.Classify(err) == retry.NotFound {
		return nil // If it is there after all, its next event brings us back.
	}
	return err
}

func (c *Controller) finalizes(key kube.Key) bool {
	return key.Resource == kube.Pods && c.config.Restart
}

func (c *Controller) create(ctx context.Context, v view) error {
	key, real := v.wanted.Key, v.wanted.Real
	if wait := c.pacer.Take(key); wait > 0 {
		return retry.Later(wait)
	}
	object := v.wanted.Object()
	object["apiVersion"], object["kind"] = real.APIVersion, real.Kind
	metadata := object["metadata"].(kube.Map)
	metadata["name"] = key.Name
	metadata["ownerReferences"] = []metav1.OwnerReference{
		{
			APIVersion: v.owner.APIVersion, Kind: v.owner.Kind, Name: v.owner.Name, UID: v.owner.UID, Controller: new(true),
			BlockOwnerDeletion: new(true),
		},
	}
	if c.finalizes(key) {
		metadata["finalizers"] = []string{c.finalizer}
	}
	created, err := v.source.Shard.Create(ctx, key, object)
	if err != nil {
		return err
	}
	return c.writeStatus(ctx, v, created)
}

func (c *Controller) update(ctx context.Context, v view) (err error) {
	mirror := v.mirror
	patch := v.wanted.Patch(mirror.Object)
	unheld := c.finalizes(mirror.Key) && mirror.DeletionTimestamp == nil && !mirror.HasFinalizer(c.finalizer)
	if len(patch) == 0 && !unheld && len(v.wanted.StatusPatch(mirror.Object)) == 0 {
		return nil
	}
	if wait := c.pacer.Take(mirror.Key); wait > 0 {
		return retry.Later(wait)
	}
	if unheld {
		if mirror, err = mirror.AddFinalizer(ctx, c.finalizer); err != nil {
			return err
		}
	}
	if len(patch) > 0 {
		if mirror, err = mirror.Patch(ctx, patch); err != nil {
			return err
		}
	}
	return c.writeStatus(ctx, v, mirror)
}

func (c *Controller) writeStatus(ctx context.Context, v view, mirror upstream.Source) (err error) {
	if patch := v.wanted.StatusPatch(mirror.Object); len(patch) > 0 {
		_, err = mirror.PatchStatus(ctx, patch)
	}
	return err
}

func (c *Controller) restart(ctx context.Context, v view) error {
	asked, err := c.tenantAsked(ctx, v)
	if err != nil {
		return err
	}
	if !asked || !c.config.Restart {
		return c.act(ctx, release, v)
	}
	klog.FromContext(ctx).V(2).Info("Deleting a pod at its tenant's request", "object", v.mirror.Key.String())
	return c.config.Children.Delete(ctx, downstream.Member{Object: v.wanted.Real, Key: v.mirror.Key})
}

// tenantAsked rules out kcp's own reasons to delete a mirror. Each begins with
// the deletion of something else, which cannot be undone, so live reads that
// are made afterwards cannot miss it, as the caches could.
func (c *Controller) tenantAsked(ctx context.Context, v view) (bool, error) {
	key := v.mirror.Key
	namespace, found := v.mirror.Shard.Get(key.NamespaceKey())
	bindings := slices.DeleteFunc(c.config.Sources.List(kube.APIBindings, key.Cluster, ""), func(binding upstream.Source) bool {
		return binding.DeletionTimestamp != nil
	})
	if !found || len(bindings) == 0 {
		return false, nil
	}
	for _, cached := range append(bindings, namespace, v.source, v.owner) {
		live, found, err := cached.Shard.Read(ctx, cached.Key)
		if err != nil || !found || live.UID != cached.UID || live.DeletionTimestamp != nil {
			return false, err
		}
	}
	return true, nil
}
