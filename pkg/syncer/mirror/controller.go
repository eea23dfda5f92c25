// Package mirror shows tenants of current kcp what the cluster has made for them or offers them:
// an upstream object for each pod, claim and so on. Package internal/mirrored lists the kinds.
//
// A mirror follows the cluster. The edits that its row allows go the other way, and so does a tenant's deletion.
package mirror

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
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
	// Returns may be nil.
	Returns *mirrored.Returns
	Workers int
}

// Controller keeps the mirrors of one target.
type Controller struct {
	config Config
	judge  fate.Judge
	// finalizer is ours on the mirrors that are deletable.
	targetKey, finalizer string
	queue                *retry.Queue
	// pacer folds a flapping status, or a fight with a tenant's controller, into few writes.
	pacer retry.Pacer
	// newPods holds back the mirrors of those that have no node yet.
	newPods retry.Pacer
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	id := config.Identity
	c := &Controller{
		config: config, targetKey: id.Key(), finalizer: id.MirrorFinalizer(), queue: retry.NewQueue("mirror"),
		judge:   fate.Judge{Sources: config.Sources, Cluster: config.Cluster},
		pacer:   retry.Pacer{Backoff: retry.Backoff{First: 200 * time.Millisecond, Max: 2 * time.Second}, Free: 5},
		newPods: retry.Pacer{Free: math.MaxInt},
	}
	config.Sources.Subscribe(c.upstreamChanged)
	config.Sources.OnAPI(func(resource schema.GroupResource) {
		if _, shown := mirrored.Of(resource); shown {
			c.enqueueEverywhere(resource)
		}
	})
	config.Cluster.Subscribe(c.ownerChanged)
	config.Children.WatchAlso(c.watches)
	config.Children.Subscribe(func(event downstream.Event) {
		if event.Key.Name == "" {
			c.enqueueEverywhere(event.Key.Resource)
			return
		}
		if event.Old == nil && !event.Listed && unscheduled(event.Key, event.New) {
			c.newPods.Hold(event.Key, opening)
		}
		c.queue.Add(event.Key, event.Priority())
		c.ownerChanged(event)
	})
	return c
}

// Run keeps the mirrors until ctx ends.
func (c *Controller) Run(ctx context.Context) { c.queue.Run(ctx, c.config.Workers, c.reconcile) }

func (c *Controller) watches(kind mirrored.Kind) bool {
	switch sources := c.config.Sources; kind.Watch {
	case mirrored.OnRequest:
		return slices.ContainsFunc(sources.CopiedResources(), c.config.Returns.From)
	case mirrored.ForCustomKinds:
		return sources.Copied(kind.Resource) && slices.ContainsFunc(sources.CopiedResources(), translate.Custom)
	default:
		return sources.Copied(kind.Resource)
	}
}

func (c *Controller) upstreamChanged(event upstream.Event) {
	key, old, updated := event.Key, event.Old, event.New
	if key.Resource == kube.Namespaces {
		c.enqueueAllIn(key)
		return
	}
	if key.Resource == kube.APIBindings && !slices.Equal(boundResources(old), boundResources(updated)) {
		for _, namespace := range c.config.Sources.List(kube.Namespaces, key.Cluster, "") {
			c.enqueueAllIn(namespace.Key)
		}
	}
	// A source with one of our markers may need our finalizer taken off.
	if _, shown := mirrored.Of(key.Resource); shown && (c.marked(old) || c.marked(updated) || c.config.Children.Get(key) != nil) {
		c.queue.Add(key, event.Priority())
	}
	if old != nil && updated != nil && old != updated && old.UID == updated.UID && old.Generation == updated.Generation &&
		updated.DeletionTimestamp == nil && maps.Equal(old.Annotations, updated.Annotations) {
		return // Only its status, which no other object shows.
	}
	copied, _ := c.config.Cluster.Copy(key)
	c.enqueueDescendants(key, copied, event.Priority())
	c.enqueueDescendants(key, c.config.Children.Get(key), event.Priority())
}

func (c *Controller) marked(object *kube.Object) bool {
	return object != nil && (object.Labels[workload.LabelMirror] != "" || object.Annotations[workload.AnnotationMirror] != "" || object.HasFinalizer(c.finalizer))
}

// ownerChanged wakes what an object in the cluster owns, unless only its status changed.
func (c *Controller) ownerChanged(event downstream.Event) {
	old, updated := event.Old, event.New
	if old == nil || updated == nil || old.UID != updated.UID || !maps.Equal(old.Annotations, updated.Annotations) ||
		controllerOf(old) != controllerOf(updated) {
		c.enqueueDescendants(event.Key, old, event.Priority())
		c.enqueueDescendants(event.Key, updated, event.Priority())
	}
}

func (c *Controller) enqueueDescendants(key kube.Key, owner *kube.Object, priority retry.Priority) {
	if owner == nil {
		return
	}
	if endpoints := key.Sibling(kube.Endpoints, key.Name); key.Resource == kube.Services && c.config.Children.Get(endpoints) != nil {
		c.queue.Add(endpoints, priority)
	}
	for _, member := range c.config.Children.Descendants(owner.UID) {
		c.queue.Add(member.Key, priority)
	}
}

func (c *Controller) enqueueEverywhere(resource schema.GroupResource) {
	for _, namespace := range c.config.Sources.List(kube.Namespaces, "", "") {
		c.enqueueIn(namespace.Key, resource)
	}
}

func (c *Controller) enqueueAllIn(namespace kube.Key) {
	for _, kind := range mirrored.Kinds {
		c.enqueueIn(namespace, kind.Resource)
	}
}

// enqueueIn wakes the real objects of a kind whose Home is a namespace, and the mirrors of an offered one.
func (c *Controller) enqueueIn(namespace kube.Key, resource schema.GroupResource) {
	place := kube.Key{Resource: resource, Cluster: namespace.Cluster, Namespace: namespace.Name}
	if kind, _ := mirrored.Of(resource); kind.Tie == mirrored.Offered {
		if place.Namespace = ""; place.Home() != namespace {
			return
		}
		for _, shown := range c.config.Sources.List(resource, place.Cluster, "") {
			c.queue.Add(shown.Key, retry.Backlog)
		}
	}
	for _, key := range c.config.Children.In(place) {
		c.queue.Add(key, retry.Backlog)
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
	if real := c.config.Children.Get(key); real != nil && c.abandoned(key, real) {
		// If the selector is back, the cluster makes it again.
		return c.config.Cluster.DeleteRelated(ctx, key, real.UID)
	}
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
	if err := c.act(ctx, decide(v, c.finalizer), v); err != nil || v.wanted == nil || !v.wanted.Pods.(*podUIDs).awaited {
		return err
	}
	return errUnlisted
}
