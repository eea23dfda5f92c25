package collection

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// ErrNotListed is a cache's error until its first list has been answered.
var ErrNotListed = errors.New("not listed yet")

// CacheConfig describes a Cache. Its functions are optional, and must not block.
type CacheConfig struct {
	// Kind is what the cached objects are called, which a list does not always say.
	Kind string
	// Name limits the cache to one object, as RBAC by name requires.
	Name string
	// MetadataOnly asks the server for nothing else.
	MetadataOnly bool
	// Trim drops from an object what its readers never use.
	Trim func(*kube.Object)
	// Changed is told of each change.
	Changed func(watch.Change)
	// HealthChanged is called when Err may have changed.
	HealthChanged func()
}

// Cache is a watch feed whose objects are found by name alone. It logs nothing: its owner reports Err.
type Cache struct {
	feed      *watch.Feed
	namespace string
}

// NewCache returns a cache of the collection. It is empty until it runs.
func (c Of[T]) NewCache(config CacheConfig) *Cache {
	selector := kube.Selector{MetadataOnly: config.MetadataOnly}
	if config.Name != "" {
		selector.Fields = "metadata.name=" + config.Name
	}
	return &Cache{namespace: c.Ref.Namespace, feed: watch.NewFeed(watch.Config{
		Client: c.Router.Client, Cluster: c.Ref.Cluster, Namespace: c.Ref.Namespace, Selector: selector,
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: c.Ref.Resource, Kind: config.Kind}),
		Keep: func(object *kube.Object) bool {
			// Ref may name the workspace by its path, and an object names it by its logical cluster.
			object.Cluster, object.Namespace = "", c.Ref.Namespace
			if config.Trim != nil {
				config.Trim(object)
			}
			return true
		},
		Changed: func(change watch.Change) {
			if config.Changed != nil {
				config.Changed(change)
			}
		},
		Health: func(err error) {
			if err == nil {
				c.Router.Gates.Hurry(c.Router.Client.URL, c.Ref.Resource.GroupResource())
			}
			if config.HealthChanged != nil {
				config.HealthChanged()
			}
		},
	})}
}

// Run lists and watches until ctx ends. A cache runs once: what it holds afterwards is out of date.
func (c *Cache) Run(ctx context.Context) { c.feed.Run(ctx) }

// Err says why the cache may be out of date. It is nil while the cache follows the server.
func (c *Cache) Err() error {
	if err := c.feed.Err(); err != nil || c.feed.Synced() {
		return err
	}
	return ErrNotListed
}

// Record caches the answer to a write ahead of its watch event, so that the write is not repeated.
func (c *Cache) Record(write func() (*kube.Object, error)) error {
	ticket := c.feed.Ticket()
	answer, err := write()
	if err == nil {
		c.feed.Record(ticket, answer)
	}
	return err
}

// Get returns the object of that name, or nil.
func (c *Cache) Get(name string) *kube.Object { return c.feed.Get("", c.namespace, name) }

// List returns every object, ordered by name.
func (c *Cache) List() []*kube.Object {
	objects := c.feed.List("", "")
	slices.SortFunc(objects, func(a, b *kube.Object) int { return strings.Compare(a.Name, b.Name) })
	return objects
}
