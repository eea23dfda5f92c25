// Package webhooks has tenants' webhooks called. Its controller keeps what package twins plans, and its relay passes the calls on.
//
// Every syncer that has a gateway keeps the same twins, so they need no leader.
package webhooks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const workers = 2

// Config describes the controller and the relay.
type Config struct {
	Target workload.Identity
	// KCP reaches the location workspace and the shards, and Client the cluster.
	KCP, Client kube.Client
	// Namespace is the syncer's own. What we make in the cluster goes with it.
	Namespace string
	Sources   *upstream.Sources
	Upstream  generation.Generation
	Cluster   *downstream.Cluster
	Children  *downstream.Children
	Board     *health.Board
	Monitor   *target.Monitor
	// Binding is nil for a workspace that is not bound.
	Binding func(workspace string) *kube.Object
	// Translate makes the copy of a pod.
	Translate func(context.Context, upstream.Source) (*translate.Desired, error)
}

// Controller keeps each workspace's twins.
type Controller struct {
	Config
	queue *retry.Queue
	// pacer slows a fight with a tenant's tool that keeps undoing our changes.
	pacer retry.Pacer
	// location has a shelf for each sort of configuration.
	location map[schema.GroupResource]*shelf
	cluster  *shelf
	// calls counts each workspace's that are under way, and bytes the chunks that they hold.
	calls, bytes route.Slots
}

var sorts = []schema.GroupResource{kube.MutatingWebhooks, kube.ValidatingWebhooks}

// New returns the controller and subscribes it to all it depends on.
func New(config Config) *Controller {
	c := &Controller{
		Config: config, queue: retry.NewQueue("webhooks"), location: map[schema.GroupResource]*shelf{},
		pacer: retry.Pacer{Backoff: retry.Backoff{First: time.Second / 2, Max: 10 * time.Second}, Free: 20},
	}
	changed := func(object *kube.Object) {
		if workspace := object.Labels[twins.Label]; workspace != "" {
			c.enqueue(workspace)
		} else if object.Name == route.AdmissionWebhook {
			c.enqueueAll()
		}
	}
	for _, resource := range sorts {
		c.location[resource] = newShelf(shelfConfig{
			side: resourcemapper.Upstream, client: config.KCP, board: config.Board, cluster: config.Target.Cluster, resource: resource, changed: changed,
		})
	}
	c.cluster = newShelf(shelfConfig{
		side: resourcemapper.Downstream, client: config.Client, board: config.Board, resource: kube.MutatingWebhooks, changed: changed,
		selector: kube.Selector{Labels: twins.Label + "," + workload.LabelTarget + "=" + config.Target.Key()},
	})
	config.Sources.Subscribe(c.sourceChanged)
	config.Sources.OnAPI(func(schema.GroupResource) { c.enqueueAll() })
	var detaching atomic.Bool
	config.Monitor.Subscribe(func() {
		if now := config.Upstream.Detach().Begun(); detaching.Swap(now) != now {
			c.enqueueAll()
		}
	})
	return c
}

// Run keeps the twins until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	for _, s := range c.shelves() {
		defer s.start(ctx)()
	}
	c.queue.Run(ctx, workers, c.reconcile)
}

func (c *Controller) shelves() []*shelf {
	return append(slices.Collect(maps.Values(c.location)), c.cluster)
}

func (c *Controller) enqueue(workspace string) {
	c.queue.Add(kube.Key{Cluster: workspace}, retry.Fresh)
}

func (c *Controller) sourceChanged(event upstream.Event) {
	switch key := event.Key; {
	case slices.Contains(sorts, key.Resource), key.Resource == kube.CRDs && twins.Converts(event.Latest()):
		c.enqueue(key.Cluster)
	case (key.Resource == kube.Namespaces || key.Resource == kube.APIBindings) && len(c.configurations(key.Cluster)) > 0:
		c.enqueue(key.Cluster)
	}
}

func (c *Controller) enqueueAll() {
	for _, resource := range consent.Webhooks {
		for _, source := range c.Sources.List(resource, "", "") {
			c.enqueue(source.Key.Cluster)
		}
	}
	for _, s := range c.shelves() {
		for _, object := range s.feed.List("", "") {
			if workspace := object.Labels[twins.Label]; workspace != "" {
				c.enqueue(workspace)
			}
		}
	}
}

// configurations returns a workspace's, oldest first.
func (c *Controller) configurations(workspace string) (all []upstream.Source) {
	for _, resource := range sorts {
		all = append(all, c.Sources.List(resource, workspace, "")...)
	}
	slices.SortStableFunc(all, func(a, b upstream.Source) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func (c *Controller) oversize(workspace string) bool {
	return slices.ContainsFunc(c.configurations(workspace), func(source upstream.Source) bool { return source.Abridged })
}

// consents reports whether a workspace lets us relay its webhooks.
func (c *Controller) consents(workspace string) bool {
	return c.Binding(workspace) != nil &&
		!slices.ContainsFunc(consent.Webhooks[:], func(resource schema.GroupResource) bool { return c.Upstream.ClaimGap(workspace, resource) != "" })
}

// current reports whether the caches show all that a workspace has. Before that, a twin must not be taken for one that is left over.
func (c *Controller) current(workspace string) bool {
	shards := c.Sources.Shards()
	if bindings := c.Sources.List(kube.APIBindings, workspace, ""); len(bindings) > 0 {
		shards = []*upstream.Shard{bindings[0].Shard}
	}
	for _, resource := range append(consent.Webhooks[:], kube.APIBindings, kube.Namespaces) {
		if _, followed := c.Sources.API(resource); followed && slices.ContainsFunc(shards, func(s *upstream.Shard) bool { return !s.Current(resource) }) {
			return false
		}
	}
	return c.Upstream.KindsKnown() && !slices.ContainsFunc(c.shelves(), func(s *shelf) bool { return !s.feed.Synced() })
}

// gateway returns the location's own webhook, and reports false if it has none.
func (c *Controller) gateway() (twins.Gateway, *kube.Object, bool) {
	admission := c.location[kube.MutatingWebhooks].feed.Get(c.Target.Cluster, "", route.AdmissionWebhook)
	gateway, found := twins.GatewayOf(admission)
	return gateway, admission, found
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	if !c.current(key.Cluster) {
		return retry.Later(time.Second)
	}
	writes := c.plan(key.Cluster)
	if len(writes) > 0 {
		if wait := c.pacer.Take(key); wait > 0 {
			return retry.Later(wait)
		}
	}
	var first error
	for _, write := range writes {
		first = cmp.Or(first, write(ctx))
	}
	return first
}
