package spec

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// maxEarlyEdits bounds them where some API is never listed.
const maxEarlyEdits = 1000

// earlyEdits are those made while the caches first load. One that has to wait for a cache would otherwise be woken with the whole backlog.
type earlyEdits struct {
	mu sync.Mutex
	// keys is nil once the caches have loaded.
	keys sets.Set[kube.Key]
}

func (c *Controller) noteEarlyEdit(event upstream.Event) {
	c.early.mu.Lock()
	defer c.early.mu.Unlock()
	if c.early.keys != nil && event.Priority() == retry.Fresh && len(c.early.keys) < maxEarlyEdits {
		c.early.keys.Insert(event.Key)
	}
}

// hurryEarlyEdits is called whenever a cache may have loaded.
func (c *Controller) hurryEarlyEdits(schema.GroupResource) {
	loaded := c.config.Sources.Settled() && c.config.Cluster.Settled()
	c.early.mu.Lock()
	defer c.early.mu.Unlock()
	for key := range c.early.keys {
		c.queue.Add(key, retry.Fresh)
	}
	if loaded {
		c.early.keys = nil
	}
}
