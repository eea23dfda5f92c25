// Package mirror shows tenants of current kcp what their workloads became: a
// read-only upstream object for each pod, ReplicaSet and Job that a copy owns.
//
// A mirror follows the cluster, with one exception: when a tenant deletes a
// mirrored pod, the real one is deleted too.
package mirror

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// errUnlisted polls the caches, which costs no request.
const errUnlisted = retry.Later(time.Second)

// Config describes the controller.
type Config struct {
	Identity workload.Identity
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Children *downstream.Children
	// Restart is false when RBAC does not let us delete pods.
	Restart bool
	Workers int
}

// Controller keeps the mirrors of one target.
type Controller struct {
	config Config
	// finalizer is ours on mirrored pods.
	targetKey, finalizer string
	queue                *retry.Queue
	// pacer folds a flapping status, or a fight with a tenant's controller, into few writes.
	pacer retry.Pacer
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	id := config.Identity
	c := &Controller{
		config: config, targetKey: id.Key(), finalizer: id.MirrorFinalizer(), queue: retry.NewQueue("mirror"),
		pacer: retry.Pacer{Backoff: retry.Backoff{First: 200 * time.Millisecond, Max: 2 * time.Second}, Free: 5},
	}
	config.Sources.Subscribe(c.upstreamChanged)
	config.Sources.OnAPI(func(resource schema.GroupResource) {
		if mirrored(resource) {
			c.enqueueAll()
		}
	})
	config.Cluster.Subscribe(c.ownerChanged)
	config.Children.Subscribe(func(event downstream.Event) {
		c.queue.Add(event.Key, event.Priority())
		c.ownerChanged(event)
	})
	return c
}

// Run keeps the mirrors until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, c.config.Workers, c.reconcile) }

func mirrored(resource schema.GroupResource) bool {
	return slices.Contains(downstream.ChildResources, resource)
}

func (c *Controller) upstreamChanged(event upstream.Event) {
	if mirrored(event.Key.Resource) {
		c.queue.Add(event.Key, event.Priority())
	}
	old, updated := event.Old, event.New
	if old != nil && updated != nil && old != updated && old.UID == updated.UID && old.Generation == updated.Generation &&
		updated.DeletionTimestamp == nil && maps.Equal(old.Annotations, updated.Annotations) {
		return // Only its status, which no other object shows.
	}
	copied, _ := c.config.Cluster.Copy(event.Key)
	c.enqueueDescendants(copied, event.Priority())
	c.enqueueDescendants(c.config.Children.Get(event.Key), event.Priority())
}

// ownerChanged wakes what an object in the cluster owns, unless only its status changed.
func (c *Controller) ownerChanged(event downstream.Event) {
	if event.Old == nil || event.New == nil || event.Old.UID != event.New.UID || !maps.Equal(event.Old.Annotations, event.New.Annotations) {
		c.enqueueDescendants(event.Old, event.Priority())
		c.enqueueDescendants(event.New, event.Priority())
	}
}

func (c *Controller) enqueueDescendants(owner *kube.Object, priority retry.Priority) {
	if owner == nil {
		return
	}
	for _, member := range c.config.Children.Descendants(owner.UID) {
		c.queue.Add(member.Key, priority)
	}
}

func (c *Controller) enqueueAll() {
	for _, resource := range c.config.Cluster.Resources() {
		if translate.RunsPods(resource) {
			for _, copied := range c.config.Cluster.Copies(resource, "") {
				c.enqueueDescendants(copied, retry.Backlog)
			}
		}
	}
}

// stampOf reports whether an upstream object is a mirror of this target's.
func (c *Controller) stampOf(object upstream.Source) (workload.MirrorStamp, bool) {
	if object.Object == nil {
		return workload.MirrorStamp{}, false
	}
	stamp, ok := object.Mirror()
	return stamp, ok && stamp.Target == c.targetKey
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	existing, found := c.config.Sources.Get(key)
	stamp, ours := c.stampOf(existing)
	if found && !ours {
		// A clone of a mirror inherits the finalizer.
		return existing.RemoveFinalizer(ctx, c.finalizer)
	}
	if !found && c.config.Children.Get(key) == nil {
		return nil
	}
	v, err := c.look(key, existing)
	if err != nil {
		return err
	}
	v.stamp = stamp
	return c.act(ctx, decide(v, c.finalizer), v)
}
