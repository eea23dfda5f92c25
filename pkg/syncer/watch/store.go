package watch

import (
	"sync"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// Change is a difference in a feed's cache. Old is nil for a new object, and
// New is nil for one that went.
type Change struct {
	Old, New *kube.Object
	// Listed is true when a list found the difference, so nobody saw it happen.
	Listed bool
}

// Latest returns the newest state known of the object.
func (c Change) Latest() *kube.Object {
	if c.New != nil {
		return c.New
	}
	return c.Old
}

// Priority puts what just happened ahead of what a list found.
func (c Change) Priority() retry.Priority {
	if c.Listed {
		return retry.Backlog
	}
	return retry.Fresh
}

type names = map[string]*kube.Object

// store holds objects by cluster, namespace and name. It never goes back to an
// older state of an object, except through a list.
type store struct {
	mu       sync.RWMutex
	clusters map[string]map[string]names
	size     int
	// removals counts the times that anything left the store.
	removals uint64
}

func (s *store) get(cluster, namespace, name string) *kube.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.clusters[cluster][namespace][name]
}

// list takes an empty cluster or namespace for all.
func (s *store) list(cluster, namespace string) []*kube.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var objects []*kube.Object
	for _, namespaces := range pick(s.clusters, cluster) {
		for _, byName := range pick(namespaces, namespace) {
			for _, object := range byName {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

func pick[V any](all map[string]V, key string) map[string]V {
	if key == "" {
		return all
	}
	return map[string]V{key: all[key]}
}

// put stores a newer state. With a ticket it adds no object if any has left
// since: that might have been this one, and nothing would remove it again.
func (s *store) put(object *kube.Object, ticket *Ticket) (Change, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.clusters[object.Cluster][object.Namespace][object.Name]
	if old == nil && ticket != nil && uint64(*ticket) != s.removals ||
		old != nil && (object.OlderThan(old) || object.ResourceVersion == old.ResourceVersion) {
		return Change{}, false
	}
	s.insert(object)
	return Change{Old: old, New: object}, true
}

func (s *store) insert(object *kube.Object) {
	if s.clusters == nil {
		s.clusters = map[string]map[string]names{}
	}
	if s.clusters[object.Cluster] == nil {
		s.clusters[object.Cluster] = map[string]names{}
	}
	namespaces := s.clusters[object.Cluster]
	if namespaces[object.Namespace] == nil {
		namespaces[object.Namespace] = names{}
	}
	if namespaces[object.Namespace][object.Name] == nil {
		s.size++
	}
	namespaces[object.Namespace][object.Name] = object
}

// remove takes the object's last state, and ignores a namesake's late event.
func (s *store) remove(last *kube.Object) (Change, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removals++
	namespaces := s.clusters[last.Cluster]
	old := namespaces[last.Namespace][last.Name]
	if old == nil || old.UID != last.UID && last.OlderThan(old) {
		return Change{}, false
	}
	s.size--
	if delete(namespaces[last.Namespace], last.Name); len(namespaces[last.Namespace]) == 0 {
		delete(namespaces, last.Namespace)
	}
	if len(namespaces) == 0 {
		delete(s.clusters, last.Cluster)
	}
	if old.UID != last.UID {
		last = old
	}
	return Change{Old: last}, true
}

func (s *store) replace(objects []*kube.Object) []Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.clusters
	s.clusters, s.size = nil, 0
	s.removals++
	var changes []Change
	for _, object := range objects {
		old := before[object.Cluster][object.Namespace][object.Name]
		delete(before[object.Cluster][object.Namespace], object.Name)
		if old == nil || old.ResourceVersion != object.ResourceVersion || old.UID != object.UID ||
			old.APIVersion != object.APIVersion || old.Abridged != object.Abridged {
			changes = append(changes, Change{Old: old, New: object, Listed: true})
		} else if old.Receipt != nil {
			object = old
		}
		s.insert(object)
	}
	for _, namespaces := range before {
		for _, byName := range namespaces {
			for _, old := range byName {
				changes = append(changes, Change{Old: old, Listed: true})
			}
		}
	}
	return changes
}
