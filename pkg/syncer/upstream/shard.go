package upstream

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// Shard is one virtual workspace endpoint, with its own watches and failures.
type Shard struct {
	sources *Sources
	router  *resourcemapper.Router

	mu    sync.RWMutex
	feeds map[schema.GroupResource]*apiFeed
}

type apiFeed struct {
	*watch.Feed
	api      API
	reporter watch.Reporter
	// stop is nil while the API is Pending.
	stop func()
	// answered is true once a watch has opened or the feed has failed.
	answered atomic.Bool
	// expected is when kcp last had a good reason not to serve the API. Only the feed's goroutine uses it.
	expected time.Time
}

// routeLag is how long kcp gets to serve an API that is new or newly bound, before that counts as a fault.
const routeLag = time.Minute

func (sh *Shard) feed(resource schema.GroupResource) *apiFeed {
	sh.mu.RLock()
	defer sh.mu.RUnlock()
	return sh.feeds[resource]
}

func (sh *Shard) follow(ctx context.Context, apis map[schema.GroupResource]API) {
	feeds := map[schema.GroupResource]*apiFeed{}
	var unstarted, changed []*apiFeed
	sh.mu.Lock()
	before := sh.feeds
	for resource, api := range apis {
		feed := before[resource]
		if feed == nil {
			feed = sh.newFeed(api)
		}
		if feed.stop == nil {
			unstarted = append(unstarted, feed)
		} else if feed.api != api {
			changed = append(changed, feed)
		}
		feed.api, feeds[resource] = api, feed
	}
	sh.feeds = feeds
	sh.mu.Unlock()

	for resource, feed := range before {
		if feeds[resource] == nil {
			sh.retire(resource, feed)
		}
	}
	for _, feed := range changed {
		sh.router.Mapper.InvalidateGroup(feed.api.Resource.Group)
		feed.Retry()
	}
	for _, feed := range unstarted {
		if feed.reporter.Starting(); !feed.api.Pending {
			sh.router.Mapper.InvalidateGroup(feed.api.Resource.Group)
			feed.stop = feed.Start(ctx)
		}
	}
}

// retire reports the feed's objects as gone from the cache, which proves nothing about them.
func (sh *Shard) retire(resource schema.GroupResource, feed *apiFeed) {
	if feed.stop != nil {
		feed.stop()
	}
	feed.reporter.Stopped()
	for _, object := range feed.List("", "") {
		sh.sources.emit(Event{Key: object.Key(resource), Change: watch.Change{Old: object, Listed: true}})
	}
}

func (sh *Shard) newFeed(api API) *apiFeed {
	resource := api.Resource
	feed := &apiFeed{
		api: api, expected: time.Now(), reporter: watch.Reporter{Board: sh.sources.board, What: resource.String(), Server: sh.router.Client.URL},
	}
	feed.Feed = watch.NewFeed(watch.Config{
		Client: sh.router.Client, Cluster: kube.AllClusters,
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			if retrying && retry.Classify(feed.Err()) == retry.RouteMissing {
				sh.router.Mapper.Invalidate(kube.AllClusters, resource.Group)
			}
			sh.mu.RLock()
			version := feed.api.Version
			sh.mu.RUnlock()
			return sh.router.Mapper.Resolve(ctx, kube.AllClusters, resource, version)
		},
		Keep:    func(object *kube.Object) bool { return sh.keep(resource, object) },
		Changed: func(change watch.Change) { sh.changed(resource, change) },
		Health:  func(err error) { sh.health(resource, feed, err) },
	})
	return feed
}

func (sh *Shard) changed(resource schema.GroupResource, change watch.Change) {
	key := change.Latest().Key(resource)
	if !change.Listed && change.New != nil && change.Old == nil && (resource == kube.APIBindings || resource == kube.Namespaces) {
		sh.retryUnbound()
	}
	if feed := sh.feed(resource); resource == kube.Namespaces && feed != nil && len(feed.List(key.Cluster, "")) == 0 {
		sh.router.Mapper.Forget(key.Cluster)
	}
	sh.sources.emit(Event{Key: key, Change: change})
}

// retryUnbound is called on a sign of a new tenant, who should not have to wait out a backoff.
func (sh *Shard) retryUnbound() {
	sh.mu.RLock()
	defer sh.mu.RUnlock()
	for _, feed := range sh.feeds {
		if feed.Len() == 0 && retry.Classify(feed.Err()) == retry.RouteMissing {
			feed.Retry()
		}
	}
}

func (sh *Shard) health(resource schema.GroupResource, feed *apiFeed, err error) {
	first, unbound := !feed.answered.Swap(true), sh.unbound(feed)
	switch {
	case err == nil:
		feed.reporter.Report(nil)
		sh.router.Gates.Hurry(sh.router.Client.URL, resource)
	case unbound:
		feed.expected = time.Now()
		feed.reporter.Stopped()
	case retry.Classify(err) == retry.RouteMissing && feed.Len() == 0 && time.Since(feed.expected) < routeLag:
		feed.reporter.Starting()
	default:
		issue := feed.reporter.Issue(err)
		if retry.Classify(err) == retry.Unauthorized && len(sh.sources.Shards()) > 1 {
			issue.Message += ". If only this shard refuses it, the token is probably from a TokenRequest, " +
				"which is good on its own shard alone: use a token Secret or a client certificate"
		}
		feed.reporter.Set(issue)
	}
	if first || err == nil || unbound {
		sh.sources.emitAPI(resource)
	}
}

// unbound reports whether a feed fails only because no workspace on the shard
// has bound its API. kcp then has the kind in discovery, but no route for a list.
func (sh *Shard) unbound(feed *apiFeed) bool {
	err := feed.Err()
	if retry.Classify(err) != retry.RouteMissing || errors.Is(err, retry.ErrNotServed) || feed.Len() > 0 {
		return false
	}
	if bindings := sh.feed(kube.APIBindings); bindings != nil {
		sh.mu.RLock()
		unbound := feed.api.Unbound
		sh.mu.RUnlock()
		return bindings.Synced() && bindings.Err() == nil && (unbound || bindings.Len() == 0)
	}
	// kcp v0.11 shows no bindings. It relays a Status in this case, and plain text when it is at fault.
	return !apierrors.IsUnexpectedServerError(err)
}

// Current reports whether the shard's cache of an API is complete and kept up to date.
func (sh *Shard) Current(resource schema.GroupResource) bool {
	feed := sh.feed(resource)
	return feed != nil && (feed.Synced() && feed.Err() == nil || sh.unbound(feed))
}

// Loading reports whether an API is followed, and its cache has yet to say for the first time what there is.
func (sh *Shard) Loading(resource schema.GroupResource) bool {
	if feed := sh.feed(resource); feed != nil {
		return !feed.Synced() && !sh.unbound(feed)
	}
	_, wanted := sh.sources.API(resource)
	return wanted
}

// Answered reports whether the first attempt to list an API is over, whatever came of it.
func (sh *Shard) Answered(resource schema.GroupResource) bool {
	feed := sh.feed(resource)
	return feed != nil && feed.answered.Load()
}

// Mapping returns the API as it was last listed, if it has been.
func (sh *Shard) Mapping(resource schema.GroupResource) (resourcemapper.Mapping, bool) {
	if feed := sh.feed(resource); feed != nil {
		return feed.Mapping()
	}
	return resourcemapper.Mapping{}, false
}

// Relist replaces a cache that a live read has contradicted.
func (sh *Shard) Relist(resource schema.GroupResource) {
	if feed := sh.feed(resource); feed != nil {
		feed.Relist()
	}
}

// Get returns a source from this shard's cache.
func (sh *Shard) Get(key kube.Key) (Source, bool) {
	feed := sh.feed(key.Resource)
	if feed == nil {
		return Source{}, false
	}
	object := feed.Get(key.Cluster, key.Namespace, key.Name)
	return Source{Object: object, Key: key, Shard: sh}, object != nil
}
