package downstream

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// keyOf returns the key of a copy's source.
func (c *Cluster) keyOf(resource schema.GroupResource, copied *kube.Object) (kube.Key, bool) {
	locator, ok := c.namespaces.locate(copied.Namespace)
	if copied.Namespace == "" {
		locator, ok = c.locatorOf(copied)
	}
	key := kube.Key{
		Resource: resource, Cluster: locator.Cluster, Namespace: locator.Namespace, Name: translate.SourceName(resource, copied.Name),
	}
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

// HasCopyOf reports whether any namespace has a cached copy of that very source, even one whose locator is lost.
func (c *Cluster) HasCopyOf(resource schema.GroupResource, source types.UID) bool {
	feed := c.feed(resource)
	return feed != nil && slices.ContainsFunc(feed.List("", ""), func(copied *kube.Object) bool { return translate.StampOf(copied).UID == source })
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
	for resource, feed := range c.allFeeds() {
		// A custom kind can be missing from discovery while its objects exist.
		absent := feed.uninstalled.Load() || !translate.Custom(resource) && errors.Is(feed.Err(), retry.ErrNotServed)
		if !feed.working.Load() && !feed.declined.Load() && !absent {
			return false
		}
	}
	return c.namespaces.listed.Load() && c.namespaces.feed.Err() == nil
}
