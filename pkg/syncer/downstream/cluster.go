// Package downstream is the syncer's view of the physical cluster: caches of
// our own copies and namespaces, and the requests that change them. It is
// addressed with upstream keys, and checks ownership before every write.
package downstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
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
	// NeverServed, if set, reports whether this target has never taken a kind.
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

	subscribers []func(Event)
	onAPI       []func(schema.GroupResource)
	added       chan struct{}

	mu    sync.RWMutex
	feeds map[schema.GroupResource]*copyFeed
}

type copyFeed struct {
	*watch.Feed
	reporter    watch.Reporter
	version     atomic.Pointer[string]
	uninstalled atomic.Bool
	declined    atomic.Bool
	working     atomic.Bool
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

func (c *Cluster) reporter(resource schema.GroupResource) watch.Reporter {
	return watch.Reporter{Board: c.config.Board, What: resource.String(), Server: c.config.Client.URL}
}

func (c *Cluster) selector() kube.Selector {
	return kube.Selector{Labels: workload.LabelTarget + "=" + c.targetKey}
}

func (c *Cluster) newFeed(resource schema.GroupResource) *copyFeed {
	feed := &copyFeed{reporter: c.reporter(resource)}
	feed.Feed = watch.NewFeed(watch.Config{
		Client: c.config.Client, Selector: c.selector(),
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			mapping, err := c.resolve(ctx, resource, *feed.version.Load(), retrying)
			feed.uninstalled.Store(errors.Is(err, retry.ErrNotServed) && c.crdGone(ctx, resource))
			return mapping, err
		},
		Keep: func(object *kube.Object) bool {
			trim(resource, object)
			return translate.Owned(c.targetKey, resource, object)
		},
		Changed: func(change watch.Change) {
			if key, ok := c.keyOf(resource, change.Latest()); ok {
				c.emit(Event{Key: key, Change: change})
			}
		},
		Health: func(err error) { c.health(resource, feed, err) },
	})
	return feed
}

func (c *Cluster) resolve(ctx context.Context, resource schema.GroupResource, version string, retrying bool) (resourcemapper.Mapping, error) {
	if retrying {
		c.router.Mapper.Invalidate("", resource.Group)
	}
	return c.router.Mapper.Resolve(ctx, "", resource, version)
}

var crds = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crdGone is the evidence that a kind is uninstalled. Discovery alone is not: it has gaps while a server starts.
func (c *Cluster) crdGone(ctx context.Context, resource schema.GroupResource) bool {
	if !translate.Custom(resource) {
		return false
	}
	_, err := kube.Get[struct{}](ctx, c.config.Client, kube.Ref{Resource: crds, Name: resource.String()})
	return retry.Gone(err, resource.String())
}

// trim drops what no controller reads from a cached copy.
func trim(resource schema.GroupResource, object *kube.Object) {
	switch {
	case translate.Custom(resource):
	case resource == kube.Services, resource == kube.Claims, resource == kube.StatefulSets:
		object.KeepOnly("spec", "status")
	default:
		object.KeepOnly("status")
	}
}

func (c *Cluster) health(resource schema.GroupResource, feed *copyFeed, err error) {
	class := retry.Classify(err)
	feed.declined.Store(class == retry.Forbidden && !feed.Synced() && c.config.NeverServed != nil && c.config.NeverServed(resource))
	switch {
	case err == nil:
		feed.reporter.Report(nil)
		c.router.Gates.Hurry(c.config.Client.URL, resource)
	case feed.declined.Load():
		feed.reporter.Stopped()
	case errors.Is(err, retry.ErrNotServed):
		issue := feed.reporter.Issue(err)
		issue.Reason, issue.Unready = "Unsupported", !translate.Custom(resource) && feed.Synced()
		feed.reporter.Set(issue)
	case class == retry.Forbidden:
		issue := feed.reporter.Issue(err)
		issue.Condition, issue.Reason = workload.ConditionAuthorized, "SyncerUnauthorized"
		feed.reporter.Set(issue)
	default:
		feed.reporter.Report(err)
	}
	if wasWorking := feed.working.Swap(err == nil); err == nil && !wasWorking || err != nil && (!feed.Synced() || feed.uninstalled.Load()) {
		c.emitAPI(resource)
	}
}

// keyOf returns the key of a copy's source.
func (c *Cluster) keyOf(resource schema.GroupResource, copied *kube.Object) (kube.Key, bool) {
	locator, ok := c.namespaces.locate(copied.Namespace)
	if copied.Namespace == "" {
		locator, ok = c.locatorOf(copied)
	}
	key := kube.Key{Resource: resource, Cluster: locator.Cluster, Namespace: locator.Namespace, Name: translate.SourceName(resource, copied.Name)}
	return key, ok && (key.Namespace == "") == (copied.Namespace == "")
}

// Copy returns the cached copy of a source, or nil if there is none.
func (c *Cluster) Copy(key kube.Key) (*kube.Object, error) {
	feed := c.feed(key.Resource)
	switch {
	case feed == nil || !c.namespaces.listed.Load():
		return nil, ErrNotListed
	case feed.uninstalled.Load() || feed.declined.Load():
		return nil, fmt.Errorf("%s: %w", key.Resource, ErrUninstalled)
	case !feed.Synced():
		return nil, errors.Join(ErrNotListed, feed.Err())
	}
	copied := feed.Get("", c.Namespace(key.Cluster, key.Namespace), translate.CopyName(key.Resource, key.Name))
	if copied == nil || !c.owns(key, copied) {
		return nil, nil
	}
	return copied, nil
}

// owns also tells apart the workspaces that want one cluster-scoped name.
func (c *Cluster) owns(key kube.Key, object *kube.Object) bool {
	if key.Namespace == "" {
		if locator, ok := c.locatorOf(object); !ok || locator.Cluster != key.Cluster {
			return false
		}
	}
	return translate.Owned(c.targetKey, key.Resource, object)
}

// Serves returns nil while a kind's watch works. Otherwise the error is
// ErrNotListed, ErrUninstalled, or why the watch fails.
func (c *Cluster) Serves(resource schema.GroupResource) error {
	switch feed := c.feed(resource); {
	case feed == nil:
		return ErrNotListed
	case feed.uninstalled.Load() || feed.declined.Load():
		return ErrUninstalled
	case feed.working.Load():
		return nil
	default:
		return cmp.Or(feed.Err(), ErrNotListed)
	}
}

// Resources returns the kinds that are watched.
func (c *Cluster) Resources() []schema.GroupResource { return slices.Collect(maps.Keys(c.allFeeds())) }

// Copies returns a kind's cached copies by key, in one downstream namespace or, with none, in all.
func (c *Cluster) Copies(resource schema.GroupResource, namespace string) map[kube.Key]*kube.Object {
	copies := map[kube.Key]*kube.Object{}
	if feed := c.feed(resource); feed != nil && !feed.uninstalled.Load() {
		for _, copied := range feed.List("", namespace) {
			if key, ok := c.keyOf(resource, copied); ok {
				copies[key] = copied
			}
		}
	}
	return copies
}

// Len returns the number of cached copies.
func (c *Cluster) Len() (total int) {
	for _, feed := range c.allFeeds() {
		total += feed.Len()
	}
	return total
}

// Settled reports whether the caches show every copy that there is.
func (c *Cluster) Settled() bool {
	for _, feed := range c.allFeeds() {
		if !feed.working.Load() && !feed.declined.Load() && !errors.Is(feed.Err(), retry.ErrNotServed) {
			return false
		}
	}
	return c.namespaces.listed.Load() && c.namespaces.feed.Err() == nil
}
