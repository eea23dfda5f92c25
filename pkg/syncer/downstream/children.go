package downstream

import (
	"context"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// ChildResources are the kinds that the cluster's own controllers make for a copy.
var ChildResources = kube.Mirrored

// maxLineage is the longest chain of owners: a pod, its ReplicaSet or Job, and a copy.
const maxLineage = 3

// Member is an object in the cluster, under the key that it has or would have upstream.
type Member struct {
	*kube.Object
	Key kube.Key
}

// Children caches the pods, ReplicaSets and Jobs that have a controller, in our namespaces.
type Children struct {
	cluster     *Cluster
	feeds       map[schema.GroupResource]*Related
	subscribers []func(Event)

	mu      sync.RWMutex
	byOwner map[types.UID]map[kube.Key]struct{}
}

// NewChildren must be called before Run. Unless watch is set, it never has a child.
func (c *Cluster) NewChildren(watch bool) *Children {
	children := &Children{cluster: c, feeds: map[schema.GroupResource]*Related{}, byOwner: map[types.UID]map[kube.Key]struct{}{}}
	if !watch {
		return children
	}
	for _, resource := range ChildResources {
		children.feeds[resource] = c.NewRelated(RelatedConfig{
			Resource: resource, Changed: children.changed,
			Keep: func(object *kube.Object) bool {
				return metav1.GetControllerOfNoCopy(object) != nil && !translate.Owned(c.targetKey, resource, object)
			},
		})
	}
	return children
}

// Subscribe must be called before Run. handle must not block.
func (c *Children) Subscribe(handle func(Event)) { c.subscribers = append(c.subscribers, handle) }

// Run keeps the caches current until ctx ends.
func (c *Children) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, feed := range c.feeds {
		wg.Go(func() { feed.Run(ctx) })
	}
	wg.Wait()
}

func (c *Children) changed(event Event) {
	c.index(event)
	for _, handle := range c.subscribers {
		handle(event)
	}
}

// index goes by the cache, since two goroutines can report on one object in either order.
func (c *Children) index(event Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range [...]*kube.Object{event.Old, event.New} {
		if owner := controllerUID(object); owner != "" {
			if delete(c.byOwner[owner], event.Key); len(c.byOwner[owner]) == 0 {
				delete(c.byOwner, owner)
			}
		}
	}
	if owner := controllerUID(c.Get(event.Key)); owner != "" {
		if c.byOwner[owner] == nil {
			c.byOwner[owner] = map[kube.Key]struct{}{}
		}
		c.byOwner[owner][event.Key] = struct{}{}
	}
}

func controllerUID(object *kube.Object) types.UID {
	if object == nil {
		return ""
	}
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return owner.UID
	}
	return ""
}

// Listed reports whether a child that is not in the cache can be taken not to exist.
func (c *Children) Listed() bool {
	for _, feed := range c.feeds {
		if !feed.Synced() {
			return false
		}
	}
	return c.cluster.namespaces.listed.Load()
}

// Get returns a cached child, or nil.
func (c *Children) Get(key kube.Key) *kube.Object {
	feed := c.feeds[key.Resource]
	if feed == nil || key.Namespace == "" {
		return nil
	}
	return feed.Get("", c.cluster.Namespace(key.Cluster, key.Namespace), key.Name)
}

// Descendants returns the children of the object with that UID, and theirs.
func (c *Children) Descendants(owner types.UID) []Member {
	members := c.of(owner)
	for _, member := range slices.Clone(members) {
		members = append(members, c.of(member.UID)...)
	}
	return members
}

func (c *Children) of(owner types.UID) (members []Member) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for key := range c.byOwner[owner] {
		if object := c.Get(key); controllerUID(object) == owner {
			members = append(members, Member{Object: object, Key: key})
		}
	}
	return members
}

// Lineage returns an object followed by its owners, the last of which is a
// copy. It is nil for an object that no copy is responsible for.
func (c *Children) Lineage(key kube.Key, object *kube.Object) ([]Member, error) {
	lineage := []Member{{Object: object, Key: key}}
	for len(lineage) < maxLineage {
		owner := metav1.GetControllerOfNoCopy(object)
		if owner == nil {
			break
		}
		resource, known := translate.PodKind(owner.APIVersion, owner.Kind)
		if !known {
			break
		}
		key = key.Sibling(resource, owner.Name)
		if object = c.Get(key); object != nil && object.UID == owner.UID {
			lineage = append(lineage, Member{Object: object, Key: key})
			continue
		}
		if c.cluster.feed(resource) == nil {
			break
		}
		copied, err := c.cluster.Copy(key)
		if copied == nil || copied.UID != owner.UID {
			return nil, err
		}
		return append(lineage, Member{Object: copied, Key: key}), nil
	}
	return nil, nil
}

// Delete removes this very child.
func (c *Children) Delete(ctx context.Context, child Member) error {
	return c.cluster.DeleteRelated(ctx, child.Key, child.UID)
}
