package generation

import (
	"context"
	"sync"
	"time"

	"github.com/syncer/syncer/pkg/syncer/target"
)

// failureMemory is how long a failed read of the SyncTarget is not repeated.
const failureMemory = 5 * time.Second

// TargetReader reads the SyncTarget for all the copies whose fate depends on it, with few requests.
type TargetReader struct {
	mu   sync.Mutex
	sent time.Time
	err  error
}

// Refresh returns once the monitor knows of every change that was made before the call.
func (r *TargetReader) Refresh(ctx context.Context, monitor *target.Monitor) error {
	asked := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sent.After(asked) || r.err != nil && time.Since(r.sent) < failureMemory {
		return r.err
	}
	r.sent = time.Now()
	_, r.err = monitor.Live(ctx)
	return r.err
}
