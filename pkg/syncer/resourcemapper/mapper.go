// Package resourcemapper resolves a resource to the version, scope and
// subresources with which one logical cluster serves it.
//
// Discovery is lazy and per GroupVersion, so a broken group never affects
// another. A failure is returned as it is and is never taken for "not served".
package resourcemapper

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	// minRefresh is the least time between two requests for one document, and so
	// also how long a failure or "not served" is remembered.
	minRefresh = time.Second
	// maxDocuments bounds the memory. The least recently used go first.
	maxDocuments = 50_000
)

// Mapping is how a resource is served.
type Mapping struct {
	Resource   schema.GroupVersionResource
	Kind       string
	Namespaced bool
	HasStatus  bool
}

// Mapper caches the discovery of one server, for each logical cluster.
type Mapper struct {
	side   string
	client kube.Client

	mu        sync.Mutex
	documents *lru.Cache
	byCluster map[string]map[schema.GroupVersion]*document
	// doubted are the clusters that have lacked a route.
	doubted map[string]bool
}

// document is the discovery of one version or, under an empty version, of one group.
type document struct {
	done    chan struct{} // Closed when the fields below are set.
	fetched time.Time
	err     error
	served  []Mapping
	// versions lists a group's versions, the preferred one first.
	versions []string

	stale bool // Guarded by Mapper.mu.
}

type documentKey struct {
	cluster string
	gv      schema.GroupVersion
}

// New returns a mapper for the client's server. side labels its metrics.
func New(side string, client kube.Client) *Mapper {
	m := &Mapper{side: side, client: client, byCluster: map[string]map[schema.GroupVersion]*document{}, doubted: map[string]bool{}}
	m.documents = lru.NewWithEvictionFunc(maxDocuments, func(key lru.Key, _ any) {
		k := key.(documentKey)
		if delete(m.byCluster[k.cluster], k.gv); len(m.byCluster[k.cluster]) == 0 {
			delete(m.byCluster, k.cluster)
		}
	})
	return m
}

// Resolve returns the first of the preferred versions that the cluster serves,
// or else the one that the cluster prefers. The error is retry.ErrNotServed
// only when discovery answered and lacks the resource.
func (m *Mapper) Resolve(ctx context.Context, cluster string, resource schema.GroupResource, preferred ...string) (Mapping, error) {
	if resource.Group == "" {
		preferred = []string{"v1"}
	}
	mapping, found, err := m.find(ctx, cluster, resource, preferred)
	if !found && err == nil && resource.Group != "" {
		group := m.document(ctx, documentKey{cluster, schema.GroupVersion{Group: resource.Group}})
		if err = group.err; err == nil {
			mapping, found, err = m.find(ctx, cluster, resource, group.versions)
		}
	}
	switch {
	case err != nil:
		return Mapping{}, err
	case !found:
		m.expire(cluster, resource.Group)
		return Mapping{}, fmt.Errorf("%s: %w", resource, retry.ErrNotServed)
	}
	return mapping, nil
}

func (m *Mapper) find(ctx context.Context, cluster string, resource schema.GroupResource, versions []string) (Mapping, bool, error) {
	for _, version := range versions {
		if version == "" {
			continue
		}
		doc := m.document(ctx, documentKey{cluster, schema.GroupVersion{Group: resource.Group, Version: version}})
		if doc.err != nil {
			return Mapping{}, false, doc.err
		}
		if i := slices.IndexFunc(doc.served, func(m Mapping) bool { return m.Resource.Resource == resource.Resource }); i >= 0 {
			return doc.served[i], true, nil
		}
	}
	return Mapping{}, false, nil
}

// Invalidate makes the next lookup in that cluster's group ask the server again.
func (m *Mapper) Invalidate(cluster, group string) {
	metrics.Mapper.WithLabelValues(m.side, "invalidation").Inc()
	m.expire(cluster, group)
}

func (m *Mapper) doubts(cluster string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.doubted[cluster]
}

func (m *Mapper) doubt(cluster string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.doubted[cluster] = true
}

// InvalidateGroup does so in every cluster, for an API that has changed.
func (m *Mapper) InvalidateGroup(group string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for cluster := range m.byCluster {
		m.expireLocked(cluster, group)
	}
}

func (m *Mapper) expire(cluster, group string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expireLocked(cluster, group)
}

func (m *Mapper) expireLocked(cluster, group string) {
	for gv, doc := range m.byCluster[cluster] {
		if gv.Group == group {
			doc.stale = true
		}
	}
}

// Forget frees what is cached for a workspace that is gone.
func (m *Mapper) Forget(cluster string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.doubted, cluster)
	for gv := range m.byCluster[cluster] {
		m.documents.Remove(documentKey{cluster, gv})
	}
}

// document returns a fetched document. Concurrent callers share one request.
func (m *Mapper) document(ctx context.Context, key documentKey) *document {
	doc, mine := m.claim(key)
	if mine {
		metrics.Mapper.WithLabelValues(m.side, "miss").Inc()
		// The request outlives this caller, since others may be waiting for it.
		go m.fetch(context.WithoutCancel(ctx), key, doc)
	} else {
		metrics.Mapper.WithLabelValues(m.side, "hit").Inc()
	}
	select {
	case <-doc.done:
		return doc
	case <-ctx.Done():
		return &document{err: ctx.Err()}
	}
}

func (m *Mapper) claim(key documentKey) (doc *document, mine bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cached, ok := m.documents.Get(key); ok && !cached.(*document).needsRefresh() {
		return cached.(*document), false
	}
	doc = &document{done: make(chan struct{})}
	m.documents.Add(key, doc)
	if m.byCluster[key.cluster] == nil {
		m.byCluster[key.cluster] = map[schema.GroupVersion]*document{}
	}
	m.byCluster[key.cluster][key.gv] = doc
	return doc, true
}

func (d *document) needsRefresh() bool {
	select {
	case <-d.done:
		return (d.stale || d.err != nil) && time.Since(d.fetched) >= minRefresh
	default:
		return false
	}
}

func (m *Mapper) fetch(ctx context.Context, key documentKey, doc *document) {
	defer close(doc.done)
	var err error
	if path := kube.GroupVersionPath(key.cluster, key.gv); key.gv.Version == "" {
		doc.versions, err = m.readGroup(ctx, path)
	} else {
		doc.served, err = m.readVersion(ctx, path, key.gv)
	}
	if class := retry.Classify(err); class != retry.OK && class != retry.RouteMissing && class != retry.NotFound {
		doc.err = fmt.Errorf("discovery of %s: %w", key.gv, err)
	}
	doc.fetched = time.Now()
}

func (m *Mapper) readGroup(ctx context.Context, path string) ([]string, error) {
	group, err := kube.Read[metav1.APIGroup](ctx, m.client, path)
	if err != nil {
		return nil, err
	}
	versions := []string{group.PreferredVersion.Version}
	for _, v := range group.Versions {
		if !slices.Contains(versions, v.Version) {
			versions = append(versions, v.Version)
		}
	}
	return versions, nil
}

func (m *Mapper) readVersion(ctx context.Context, path string, gv schema.GroupVersion) ([]Mapping, error) {
	list, err := kube.Read[metav1.APIResourceList](ctx, m.client, path)
	if err != nil {
		return nil, err
	}
	names := map[string]bool{}
	for _, r := range list.APIResources {
		names[r.Name] = true
	}
	var served []Mapping
	for _, r := range list.APIResources {
		served = append(served, Mapping{
			Resource: gv.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced, HasStatus: names[r.Name+"/status"],
		})
	}
	return served, nil
}
