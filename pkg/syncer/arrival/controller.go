// Package arrival tells the placer when a namespace that is moving to this
// cluster runs here, so that it may leave the cluster that it comes from.
package arrival

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	workers = 4
	// recheck is how often the caches are looked at, which costs no request.
	recheck = time.Second
	// patience is how long a move may take before what holds it up is worth a write.
	patience    = 3 * time.Second
	maxAwaiting = 300
)

// Config describes the controller.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Problems *health.Objects
	Identity workload.Identity
}

// Controller reports on arriving namespaces.
type Controller struct {
	config Config
	queue  *retry.Queue
	pacer  retry.Pacer
}

// New returns the controller and subscribes it to the sources.
func New(config Config) *Controller {
	c := &Controller{
		config: config, queue: retry.NewQueue("arrival"), pacer: retry.Pacer{Backoff: retry.Backoff{First: patience, Max: retry.MaxDelay}},
	}
	config.Sources.Subscribe(func(event upstream.Event) {
		if event.Key.Resource == kube.Namespaces {
			c.queue.Add(event.Key, retry.Backlog)
		}
	})
	return c
}

// Run reports until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, workers, c.reconcile) }

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	namespace, found := c.config.Sources.Get(key)
	if !found || c.config.Upstream.State(namespace) != upstream.Arriving {
		return nil
	}
	annotation := c.config.Identity.PlacementAnnotation()
	placement, _ := workload.ParsePlacement(namespace.Annotations[annotation])
	awaiting := c.awaiting(namespace)
	arrival := workload.Arrival{Ready: awaiting == "", Awaiting: strings.ToValidUTF8(awaiting[:min(len(awaiting), maxAwaiting)], "")}
	if arrival != placement.Arrival && (arrival.Ready || c.pacer.Take(key) == 0) {
		placement.Arrival = arrival
		if _, err := namespace.Patch(ctx, kube.Map{"metadata": kube.Map{
			"resourceVersion": namespace.ResourceVersion, "annotations": kube.Map{annotation: placement.String()},
		}}); err != nil {
			return err
		}
	}
	return retry.Later(recheck)
}

// awaiting describes the first thing that is not ready, or is empty.
func (c *Controller) awaiting(namespace upstream.Source) string {
	if !c.config.Sources.Current(namespace.Shard) {
		return "kcp to list every API"
	}
	var all []string
	for _, source := range c.config.Sources.At(namespace.Key) {
		if what := c.awaitingOf(source); what != "" {
			all = append(all, path.Join(source.Key.Resource.String(), source.Name)+" "+what)
		}
	}
	if len(all) == 0 {
		return ""
	}
	return slices.Min(all)
}

func (c *Controller) awaitingOf(source upstream.Source) string {
	key := source.Key
	_, mirror := source.Mirror()
	switch {
	case source.DeletionTimestamp != nil || mirror:
		return ""
	case source.Abridged:
		return "to be copied"
	case running(key.Resource, source.Object):
		return "to finish"
	case c.config.Upstream.State(source) != upstream.Arriving || translate.Finished(key.Resource, source.Object):
		return ""
	}
	if problem := c.config.Problems.Get(key); problem != nil && problem.Reason != "" {
		return "to be accepted: " + problem.Message
	}
	switch copied, _ := c.config.Cluster.Copy(key); {
	case copied == nil || copied.DeletionTimestamp != nil || !translate.MadeFrom(copied, source.Object):
		return "to be copied"
	case !ready(key.Resource, source.Object, copied):
		return "to be ready"
	}
	return ""
}
