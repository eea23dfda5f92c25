package watch

import "github.com/syncer/syncer/internal/kube"

// Swap replaces a cached object by another form of it, unless the cache has moved on.
func (f *Feed) Swap(cached, next *kube.Object) {
	s := &f.store
	s.mu.Lock()
	current := s.clusters[cached.Cluster][cached.Namespace][cached.Name] == cached
	if current {
		s.insert(next)
	}
	s.mu.Unlock()
	f.notify(Change{Old: cached, New: next, Listed: true}, current)
}
