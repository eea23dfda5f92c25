package apiexport

import (
	"maps"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// deletionMemory is how long a deletion that a list found speaks for its namespace.
const deletionMemory = 5 * time.Minute

// namespaceDeletions remembers the namespaces in which a list found a deletion under way.
// If such a namespace is going or gone, it was deleted while we were not
// looking, and not lost. Our finalizers keep that trace for us; claimed objects have none.
type namespaceDeletions struct {
	mu   sync.Mutex
	seen map[kube.Key]time.Time
}

func (e *namespaceDeletions) observe(event upstream.Event) {
	if !event.Listed || event.Old == event.New || event.New == nil || event.New.DeletionTimestamp == nil ||
		event.Key.Namespace == "" && event.Key.Resource != kube.Namespaces {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.seen == nil {
		e.seen = map[kube.Key]time.Time{}
	}
	maps.DeleteFunc(e.seen, func(_ kube.Key, at time.Time) bool { return time.Since(at) > deletionMemory })
	e.seen[event.Key.Home()] = time.Now()
}

// include reports whether a missing source went with such a namespace.
func (e *namespaceDeletions) include(shard *upstream.Shard, key kube.Key) bool {
	e.mu.Lock()
	at := e.seen[key.Home()]
	e.mu.Unlock()
	namespace, exists := shard.Get(key.Home())
	return time.Since(at) <= deletionMemory && shard.Current(kube.Namespaces) && (!exists || namespace.DeletionTimestamp != nil)
}
