// Package downstream is the syncer's view of the physical cluster: caches of
// our own copies and namespaces, and the requests that change them. It is
// addressed with upstream keys, and checks ownership before every write.
package downstream

import (
	"context"
	"errors"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

var (
	// ErrNotListed means that the cache cannot answer yet. OnAPI tells when it can.
	ErrNotListed = errors.New("the cluster's objects have not been listed yet")
	// ErrUninstalled means that the kind's CRD is gone, and so are all its objects.
	ErrUninstalled = errors.New("the cluster does not have this kind")
)

// Config describes a Cluster.
type Config struct {
	Client   kube.Client
	Identity workload.Identity
	Board    *health.Board
	// NamespaceLabels and NamespaceAnnotations go on every new namespace.
	NamespaceLabels, NamespaceAnnotations map[string]string
	// NeverServed, if set, reports whether this target has never taken a kind, or has given it up.
	// Being denied such a kind is no fault, and hides no copy.
	NeverServed func(schema.GroupResource) bool
}

// Event is a change to a copy, or to a namespace, under its source's key.
type Event struct {
	Key kube.Key
	watch.Change
}

// Cluster is the physical cluster.
type Cluster struct {
	config     Config
	targetKey  string
	router     *resourcemapper.Router
	namespaces *namespaces
	claims     *Related

	subscribers, claimSubscribers []func(Event)
	onAPI                         []func(schema.GroupResource)
	added                         chan struct{}

	mu    sync.RWMutex
	feeds map[schema.GroupResource]*copyFeed
}

// New returns a cluster with empty caches.
func New(config Config) *Cluster {
	c := &Cluster{
		config: config, targetKey: config.Identity.Key(), added: make(chan struct{}, 1), feeds: map[schema.GroupResource]*copyFeed{},
		router: resourcemapper.NewRouter(resourcemapper.Downstream, config.Client, config.Board),
	}
	c.namespaces = newNamespaces(c)
	return c
}

// Subscribe must be called before Run. handle must not block.
func (c *Cluster) Subscribe(handle func(Event)) { c.subscribers = append(c.subscribers, handle) }

// OnAPI must be called before Run. handle is told when Copy's errors for a kind may have changed.
func (c *Cluster) OnAPI(handle func(schema.GroupResource)) { c.onAPI = append(c.onAPI, handle) }

func (c *Cluster) emit(event Event) {
	for _, handle := range c.subscribers {
		handle(event)
	}
}

func (c *Cluster) emitAPI(resource schema.GroupResource) {
	for _, handle := range c.onAPI {
		handle(resource)
	}
}

// Watch adds a kind, preferably at that version. A kind is never dropped: when
// kcp withdraws it, its copies must still keep their namespace from being deleted.
func (c *Cluster) Watch(resource schema.GroupResource, version string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	feed := c.feeds[resource]
	if feed == nil {
		feed = c.newFeed(resource)
		feed.reporter.Starting()
		c.feeds[resource] = feed
		select {
		case c.added <- struct{}{}:
		default:
		}
	}
	if old := feed.version.Swap(&version); old != nil && *old != version {
		if mapping, synced := feed.Mapping(); !synced || version != "" && mapping.Resource.Version != version {
			c.router.Mapper.Invalidate("", resource.Group)
			feed.Relist()
		}
	}
}

// Run keeps the caches current until ctx ends.
func (c *Cluster) Run(ctx context.Context) {
	defer c.router.Gates.Stop()
	var wg sync.WaitGroup
	defer wg.Wait()
	run := func(feed *watch.Feed, reporter watch.Reporter) {
		wg.Go(func() {
			defer reporter.Stopped()
			feed.Run(ctx)
		})
	}
	run(c.namespaces.feed, c.namespaces.reporter)
	if c.claims != nil {
		wg.Go(func() { c.claims.Run(ctx) })
	}
	running := map[*copyFeed]bool{}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-c.added:
		}
		for _, feed := range c.allFeeds() {
			if !running[feed] {
				running[feed] = true
				run(feed.Feed, feed.reporter)
			}
		}
	}
}

func (c *Cluster) allFeeds() map[schema.GroupResource]*copyFeed {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.feeds)
}

func (c *Cluster) feed(resource schema.GroupResource) *copyFeed {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.feeds[resource]
}
