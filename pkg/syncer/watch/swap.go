package watch

import "github.com/syncer/syncer/internal/kube"

// Swap replaces a cached object by another form of it, unless the cache has moved on. A receipt given for data, or taken back, is no Change.
func (f *Feed) Swap(cached, next *kube.Object) {
	s := &f.store
	s.mu.Lock()
	current := s.clusters[cached.Cluster][cached.Namespace][cached.Name] == cached
	if current {
		s.insert(next)
	}
	s.mu.Unlock()
	onlyData := cached.Receipt != next.Receipt && cached.Abridged == next.Abridged
	f.notify(Change{Old: cached, New: next, Listed: true}, current && !onlyData)
}
