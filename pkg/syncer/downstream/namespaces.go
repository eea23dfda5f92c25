package downstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/kcp-dev/logicalcluster/v3"
	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// ErrTerminating means that the namespace must finish going before it can be made again.
var ErrTerminating = errors.New("the cluster is still deleting this namespace's previous contents")

// deletedNamespaces bounds how many are remembered, for the events of their copies that arrive later.
const deletedNamespaces = 4096

// namespaces maps upstream namespaces to downstream ones, by their locators.
type namespaces struct {
	cluster  *Cluster
	feed     *watch.Feed
	reporter watch.Reporter
	listed   atomic.Bool
	creating singleflight.Group

	mu       sync.RWMutex
	names    map[string]map[string]string // By workspace, then upstream name.
	locators map[string]workload.Locator
	deleted  *lru.Cache
}

func newNamespaces(c *Cluster) *namespaces {
	n := &namespaces{
		cluster: c, reporter: c.reporter(kube.Namespaces), deleted: lru.New(deletedNamespaces),
		names: map[string]map[string]string{}, locators: map[string]workload.Locator{},
	}
	n.reporter.Starting()
	n.feed = watch.NewFeed(watch.Config{
		Client: c.config.Client, Selector: c.selector(), Changed: n.changed, Health: n.reporter.Report,
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: kube.Namespaces.WithVersion("v1"), Kind: "Namespace"}),
		Keep: func(object *kube.Object) bool {
			object.KeepOnly()
			locator, ok := c.locatorOf(object)
			return ok && locator.Namespace != ""
		},
		Listed: func() {
			if !n.listed.Swap(true) {
				for _, resource := range append(c.Resources(), kube.Namespaces) {
					c.emitAPI(resource)
				}
			}
		},
	})
	return n
}

// locatorOf ignores the target's UID, so that a target registered again under
// its old name adopts what was left running.
func (c *Cluster) locatorOf(object *kube.Object) (workload.Locator, bool) {
	locator, err := workload.ParseLocator(object.Annotations[workload.AnnotationLocator])
	id := c.config.Identity
	return locator, err == nil && locator.SyncTarget.Cluster == id.Cluster && locator.SyncTarget.Name == id.Name &&
		logicalcluster.Name(locator.Cluster).IsValid()
}

func (c *Cluster) labelled(object *kube.Object) bool {
	return object.Labels[workload.LabelTarget] == c.targetKey
}

func (n *namespaces) changed(change watch.Change) {
	c, name := n.cluster, change.Latest().Name
	locator, _ := c.locatorOf(change.Latest())
	if known, ok := n.locate(name); ok && known.DownstreamNamespace() == name {
		locator = known // Its name was made from that one, so any other is an edit.
	}
	if !n.index(name, locator) {
		return
	}
	c.emit(Event{Key: kube.Key{Resource: kube.Namespaces, Cluster: locator.Cluster, Name: locator.Namespace}, Change: change})
	if change.Old != nil {
		return
	}
	// Copies that were seen before their namespace had no key until now.
	for _, resource := range c.Resources() {
		for key, copied := range c.Copies(resource, name) {
			c.emit(Event{Key: key, Change: watch.Change{New: copied, Listed: true}})
		}
	}
}

// index reports false for a second namespace with the same locator, such as a
// clone. It is left alone, and nothing in it counts as a copy.
func (n *namespaces) index(name string, locator workload.Locator) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if previous, ok := n.locators[name]; ok && previous != locator {
		delete(n.names[previous.Cluster], previous.Namespace)
		delete(n.locators, name)
	}
	current := n.names[locator.Cluster][locator.Namespace]
	if current != "" && current != name {
		if name != locator.DownstreamNamespace() || current == n.locators[current].DownstreamNamespace() {
			return false
		}
		delete(n.locators, current)
	}
	if n.feed.Get("", "", name) == nil {
		n.deleted.Add(name, locator)
		delete(n.locators, name)
		if delete(n.names[locator.Cluster], locator.Namespace); len(n.names[locator.Cluster]) == 0 {
			delete(n.names, locator.Cluster)
		}
		return true
	}
	if n.names[locator.Cluster] == nil {
		n.names[locator.Cluster] = map[string]string{}
	}
	n.names[locator.Cluster][locator.Namespace], n.locators[name] = name, locator
	return true
}

func (n *namespaces) locate(name string) (workload.Locator, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if locator, ok := n.locators[name]; ok {
		return locator, true
	}
	if locator, ok := n.deleted.Get(name); ok {
		return locator.(workload.Locator), true
	}
	return workload.Locator{}, false
}

// Locate returns a key with the workspace and upstream name of one of our namespaces.
func (c *Cluster) Locate(downstreamNamespace string) (kube.Key, bool) {
	locator, ok := c.namespaces.locate(downstreamNamespace)
	return kube.Key{Cluster: locator.Cluster, Namespace: locator.Namespace}, ok
}

// Namespace returns the downstream name of an upstream namespace, whether or not it exists yet.
func (c *Cluster) Namespace(cluster, namespace string) string {
	if namespace == "" {
		return ""
	}
	c.namespaces.mu.RLock()
	name := c.namespaces.names[cluster][namespace]
	c.namespaces.mu.RUnlock()
	if name != "" {
		return name
	}
	return workload.Locator{SyncTarget: c.config.Identity, Cluster: cluster, Namespace: namespace}.DownstreamNamespace()
}

// NamespaceObject returns the cached downstream namespace, or nil.
func (c *Cluster) NamespaceObject(cluster, namespace string) *kube.Object {
	object := c.namespaces.feed.Get("", "", c.Namespace(cluster, namespace))
	if object == nil {
		return nil
	}
	if locator, _ := c.namespaces.locate(object.Name); locator.Cluster != cluster || locator.Namespace != namespace {
		return nil
	}
	return object
}

// NamespacesOf returns a workspace's existing downstream namespaces by their upstream names.
func (c *Cluster) NamespacesOf(cluster string) map[string]string {
	c.namespaces.mu.RLock()
	defer c.namespaces.mu.RUnlock()
	return maps.Clone(c.namespaces.names[cluster])
}

// NamespaceKeys returns the keys of the upstream namespaces that have a downstream one.
func (c *Cluster) NamespaceKeys() []kube.Key {
	c.namespaces.mu.RLock()
	defer c.namespaces.mu.RUnlock()
	keys := make([]kube.Key, 0, len(c.namespaces.locators))
	for _, locator := range c.namespaces.locators {
		keys = append(keys, kube.Key{Resource: kube.Namespaces, Cluster: locator.Cluster, Name: locator.Namespace})
	}
	return keys
}

// EnsureNamespace makes the downstream namespace for a source that is served by that shard.
func (c *Cluster) EnsureNamespace(ctx context.Context, key kube.Key, shard string) error {
	return c.EnsureNamespaceWith(ctx, key, func() map[string]string { return map[string]string{workload.AnnotationEndpoint: shard} })
}

// EnsureNamespaceWith makes the downstream namespace for a source, with the annotations that record returns.
func (c *Cluster) EnsureNamespaceWith(ctx context.Context, key kube.Key, record func() map[string]string) error {
	if key.Namespace == "" {
		return nil
	}
	if existing := c.NamespaceObject(key.Cluster, key.Namespace); existing != nil {
		if existing.DeletionTimestamp != nil {
			return ErrTerminating
		}
		return nil
	}
	_, err, _ := c.namespaces.creating.Do(key.Cluster+"/"+key.Namespace, func() (any, error) {
		if c.NamespaceObject(key.Cluster, key.Namespace) != nil {
			return nil, nil
		}
		return nil, c.createNamespace(ctx, key.NamespaceKey(), record())
	})
	return err
}

func (c *Cluster) createNamespace(ctx context.Context, key kube.Key, record map[string]string) error {
	id := c.config.Identity
	locator := workload.Locator{SyncTarget: id, Cluster: key.Cluster, Namespace: key.Name}
	labels, annotations := map[string]string{}, map[string]string{workload.AnnotationLocator: locator.String()}
	maps.Copy(annotations, record)
	maps.Copy(annotations, c.config.NamespaceAnnotations)
	maps.Copy(labels, c.config.NamespaceLabels)
	labels[workload.LabelTarget], labels[workload.LabelTenant] = c.targetKey, id.TenantID(key.Cluster)
	labels[workload.LabelWorkspace], labels[workload.LabelNamespace] = key.Cluster, key.Name
	namespace := corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: locator.DownstreamNamespace(), Labels: labels, Annotations: annotations},
	}
	return c.namespaceRequest(ctx, "create", key, func(ref kube.Ref) (*kube.Object, error) {
		created, err := kube.Create[kube.Object](ctx, c.config.Client, ref, namespace)
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		existing, err := kube.Get[kube.Object](ctx, c.config.Client, ref)
		if err != nil {
			return nil, err
		}
		if found, _ := c.locatorOf(existing); found != locator || !c.labelled(existing) {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("the cluster has a namespace of the name that this one needs, without "+
				"its label %s and annotation %s: the cluster's operator must restore them or delete it", workload.LabelTarget, workload.AnnotationLocator))
		}
		return existing, nil
	})
}

func (c *Cluster) namespaceRequest(
	ctx context.Context, operation string, key kube.Key, request func(kube.Ref) (*kube.Object, error),
) error {
	scope := retry.Scope{Server: c.config.Client.URL, Cluster: key.Cluster, Resource: kube.Namespaces, Operation: operation}
	return c.router.Gates.Do(ctx, scope, key.Name, func() error {
		ticket := c.namespaces.feed.Ticket()
		answer, err := request(kube.Ref{Resource: kube.Namespaces.WithVersion("v1"), Name: c.Namespace(key.Cluster, key.Name)})
		if err == nil && answer != nil {
			c.namespaces.feed.Record(ticket, answer)
		}
		return err
	})
}

// PatchNamespace changes the labels and annotations of this very namespace, which came from NamespaceObject.
func (c *Cluster) PatchNamespace(ctx context.Context, key kube.Key, namespace *kube.Object, labels, annotations kube.Map) error {
	return c.namespaceRequest(ctx, "update", key, func(ref kube.Ref) (*kube.Object, error) {
		metadata := kube.Map{"uid": namespace.UID}
		for name, entries := range map[string]kube.Map{"labels": labels, "annotations": annotations} {
			if len(entries) > 0 {
				metadata[name] = entries
			}
		}
		return kube.Patch[kube.Object](ctx, c.config.Client, ref, kube.Map{"metadata": metadata})
	})
}

// DeleteNamespace removes this very namespace, which came from NamespaceObject. Controllers go through package fate.
func (c *Cluster) DeleteNamespace(ctx context.Context, key kube.Key, namespace *kube.Object) error {
	err := c.namespaceRequest(ctx, "delete", key, func(ref kube.Ref) (*kube.Object, error) {
		return nil, kube.Delete(ctx, c.config.Client, ref, namespace.UID)
	})
	if retry.Classify(err) == retry.NotFound {
		return nil
	}
	return err
}
