// Package volumes marks the upstream namespaces that have volume claims in this
// cluster, so that the placer does not move them away from their data. The
// claims that a StatefulSet or an operator makes have no source to show that.
package volumes

import (
	"context"
	"slices"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const workers = 2

// Config describes the controller.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
}

// Controller keeps workload.AnnotationVolumes.
type Controller struct {
	config Config
	queue  *retry.Queue
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{config: config, queue: retry.NewQueue("volumes")}
	config.Cluster.WatchClaims(func(event downstream.Event) { c.queue.Add(event.Key.Home(), retry.Fresh) })
	config.Sources.Subscribe(func(event upstream.Event) {
		if event.Key.Resource == kube.Namespaces {
			c.queue.Add(event.Key, event.Priority())
		}
	})
	return c
}

// Run marks until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.reconcile) }

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	namespace, found := c.config.Sources.Get(key)
	if !found || c.config.Upstream.State(namespace) != upstream.Active {
		return nil
	}
	claims, current := c.config.Cluster.Claims(c.config.Cluster.Namespace(key.Cluster, key.Name))
	holds := slices.ContainsFunc(claims, func(claim *kube.Object) bool { return claim.DeletionTimestamp == nil })
	annotations := kube.Map{workload.AnnotationVolumes: "true"}
	switch {
	case holds == namespace.Flag(workload.AnnotationVolumes):
		return nil
	case !holds && (!current || !c.config.Cluster.Settled()):
		return retry.Later(retry.MaxDelay)
	case !holds:
		annotations[workload.AnnotationVolumes] = nil
	}
	_, err := namespace.Patch(ctx, kube.Map{"metadata": kube.Map{"resourceVersion": namespace.ResourceVersion, "annotations": annotations}})
	return err
}
