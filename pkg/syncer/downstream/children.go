package downstream

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// ChildResources are the kinds through which the cluster's own controllers run a copy's pods.
var ChildResources = kube.PodMakers

// Member is an object in the cluster, under the key that it has or would have upstream.
type Member struct {
	*kube.Object
	Key kube.Key
	// Loose is true for one that is the tenant's although it is no copy and none owns it.
	Loose bool
}

// Children caches what the cluster has made for tenants or offers them: the kinds of package mirrored.
type Children struct {
	cluster     *Cluster
	feeds       map[schema.GroupResource]*Related
	subscribers []func(Event)
	// wanted says whether a kind that is not mirrored.Always is to be watched. wake is told when that may have changed.
	wanted func(mirrored.Kind) bool
	wake   chan struct{}

	mu      sync.RWMutex
	byOwner map[types.UID][]kube.Key
}

// NewChildren must be called before Run. Unless watch is set, it never has a child.
func (c *Cluster) NewChildren(watch bool) *Children {
	children := &Children{
		cluster: c, feeds: map[schema.GroupResource]*Related{}, byOwner: map[types.UID][]kube.Key{},
		wanted: func(mirrored.Kind) bool { return false }, wake: make(chan struct{}, 1),
	}
	if !watch {
		return children
	}
	for _, kind := range mirrored.Kinds {
		if kind.Tie == mirrored.Offered {
			children.feeds[kind.Resource] = c.NewClusterScoped(kind.Resource, func() { children.emit(Event{Key: kube.Key{Resource: kind.Resource}}) })
			continue
		}
		children.feeds[kind.Resource] = c.NewRelated(RelatedConfig{
			Resource: kind.Resource, Changed: children.changed,
			KeepOthers: func(object *kube.Object) bool { return kind.Resource == kube.Pods && keepRequests(object) },
			Keep: func(object *kube.Object) bool {
				return mayBeTenants(kind, object) && !translate.Owned(c.targetKey, kind.Resource, object)
			},
		})
	}
	c.OnAPI(func(schema.GroupResource) {
		select {
		case children.wake <- struct{}{}:
		default:
		}
	})
	return children
}

// WatchAlso must be called before Run. Each kind is watched from when it is wanted and the cluster serves it.
func (c *Children) WatchAlso(wanted func(mirrored.Kind) bool) { c.wanted = wanted }

// Subscribe must be called before Run. handle must not block. An event about an offered kind has only the resource.
func (c *Children) Subscribe(handle func(Event)) { c.subscribers = append(c.subscribers, handle) }

// Run keeps the caches current until ctx ends.
func (c *Children) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for waiting := slices.Clone(mirrored.Kinds); len(c.feeds) > 0; {
		waiting = slices.DeleteFunc(waiting, func(kind mirrored.Kind) bool {
			due := kind.Watch == mirrored.Always || c.wanted(kind) && c.cluster.Serves(kind.Resource) == nil
			if due {
				wg.Go(func() { c.feeds[kind.Resource].Run(ctx) })
			}
			return due
		})
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		}
	}
}

func (c *Children) changed(event Event) {
	c.index(event)
	c.emit(event)
}

func (c *Children) emit(event Event) {
	for _, handle := range c.subscribers {
		handle(event)
	}
}

// index goes by the cache, since two goroutines can report on one object in either order.
func (c *Children) index(event Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range [...]*kube.Object{event.Old, event.New} {
		if owner := ownerOf(object).UID; owner != "" {
			c.byOwner[owner] = slices.DeleteFunc(c.byOwner[owner], func(key kube.Key) bool { return key == event.Key })
			if len(c.byOwner[owner]) == 0 {
				delete(c.byOwner, owner)
			}
		}
	}
	if owner := ownerOf(c.Get(event.Key)).UID; owner != "" && !slices.Contains(c.byOwner[owner], event.Key) {
		c.byOwner[owner] = append(c.byOwner[owner], event.Key)
	}
}

// Listed reports whether a pod, ReplicaSet or Job that is not in the cache can be taken not to exist.
func (c *Children) Listed() bool {
	return !slices.ContainsFunc(ChildResources, c.Loading) && c.cluster.namespaces.listed.Load()
}

// Loading reports whether a kind is, or is about to be, watched, and has yet to be listed.
func (c *Children) Loading(resource schema.GroupResource) bool {
	feed := c.feeds[resource]
	if feed == nil || feed.Synced() {
		return false
	}
	kind, _ := mirrored.Of(resource)
	return kind.Watch == mirrored.Always || c.wanted(kind) && c.cluster.Serves(resource) != ErrUninstalled //nolint:errorlint // It is never wrapped.
}

// Get returns a cached child, or nil.
func (c *Children) Get(key kube.Key) *kube.Object {
	feed := c.feeds[key.Resource]
	if feed == nil {
		return nil
	}
	return feed.Get("", c.cluster.Namespace(key.Cluster, key.Namespace), key.Name)
}

// In returns the keys of the cached children of a key's kind and namespace.
func (c *Children) In(key kube.Key) (keys []kube.Key) {
	if feed := c.feeds[key.Resource]; feed != nil {
		for _, object := range feed.List("", c.cluster.Namespace(key.Cluster, key.Namespace)) {
			if (object.Namespace == "") == (key.Namespace == "") {
				keys = append(keys, key.Sibling(key.Resource, object.Name))
			}
		}
	}
	return keys
}

// Descendants returns the children of the object with that UID, and theirs.
func (c *Children) Descendants(owner types.UID) []Member {
	members := c.of(owner)
	for depth, next := 2, 0; depth < maxLineage; depth++ {
		for end := len(members); next < end; next++ {
			members = append(members, c.of(members[next].UID)...)
		}
	}
	return members
}

func (c *Children) of(owner types.UID) (members []Member) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, key := range c.byOwner[owner] {
		if object := c.Get(key); ownerOf(object).UID == owner {
			members = append(members, Member{Object: object, Key: key})
		}
	}
	return members
}

// Patch sends a merge patch to this very child, and returns it as it then is.
func (c *Children) Patch(ctx context.Context, child Member, patch kube.Map) (patched *kube.Object, err error) {
	feed := c.feeds[child.Key.Resource]
	err = c.cluster.Do(ctx, resourcemapper.Request{Operation: "write", Key: child.Key}, func(client kube.Client, ref kube.Ref) error {
		ticket := feed.Ticket()
		if patched, err = kube.Patch[kube.Object](ctx, client, ref, kube.Pinned(patch, child.UID)); err == nil {
			feed.Record(ticket, patched)
		}
		return err
	})
	return patched, err
}

// Delete removes this very child.
//
// Deprecated: the syncer deletes a child only on a decision, in internal/fate.
func (c *Children) Delete(ctx context.Context, child Member) error {
	return c.cluster.DeleteRelated(ctx, child.Key, child.UID)
}
