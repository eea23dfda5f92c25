package downstream

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
)

// Resize gives this very pod's containers the resources that a pod spec has for them.
func (c *Cluster) Resize(ctx context.Context, pod Member, spec kube.Map) error {
	return c.patchPod(ctx, pod, "resize", "resize", kube.Map{"spec": spec})
}

// SetGates sets conditions of this very pod.
func (c *Cluster) SetGates(ctx context.Context, pod Member, gates []corev1.PodCondition) error {
	return c.patchPod(ctx, pod, "update the status of", "status", kube.Map{"status": kube.Map{"conditions": gates}})
}

func (c *Cluster) patchPod(ctx context.Context, pod Member, operation, subresource string, patch kube.Map) error {
	return c.Do(ctx, resourcemapper.Request{Operation: operation, Key: pod.Key}, func(client kube.Client, ref kube.Ref) error {
		ref.Subresource = subresource
		return kube.PatchStrategically(ctx, client, ref, false, kube.Pinned(patch, pod.UID))
	})
}
