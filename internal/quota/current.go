package quota

import (
	"sync"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Current is the last policy that could be read from a syncer's own target. Its zero value is an empty one that is not known yet.
type Current struct {
	mu     sync.RWMutex
	text   *string
	policy Policy
	known  bool
	err    error
}

// Follow reports whether the target's annotation has changed.
func (c *Current) Follow(target *workload.SyncTarget) bool {
	text, set := target.Annotations[workload.AnnotationQuota]
	if !set {
		text = "{}"
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.text != nil && *c.text == text {
		return false
	}
	policy, err := Of(target)
	if c.text, c.err = &text, err; err == nil {
		c.policy, c.known = policy, true
	}
	return true
}

// Get reports false until a policy could be read. What is in force must then be left as it is.
func (c *Current) Get() (Policy, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.policy, c.known
}

// Err says why the annotation cannot be read at present.
func (c *Current) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.err
}
