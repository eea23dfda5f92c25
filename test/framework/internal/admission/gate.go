// Package admission decides when a waiting test may start. End-to-end tests
// alternate between heavy work and long waits, so any fixed number of them
// leaves the machine idle at one time and overloads it at another.
package admission

import (
	"context"
	"slices"
	"sync"
	"time"
)

// interval is long enough for the load of the last test that started to show.
const interval = time.Second

// Config describes a Gate.
type Config struct {
	// Least tests run at once however busy the machine is, and never more than Most.
	Least, Most int
	// Idle reports whether the machine has had time to spare since the last call.
	Idle func() bool
	// Crowded, if set, reports whether memory is short. No test then starts beside another.
	Crowded func() bool
}

// Gate holds tests back until there is room for them.
type Gate struct {
	config Config

	mu      sync.Mutex
	running int
	waiting []waiter
}

type waiter struct {
	priority int
	admitted chan struct{}
}

// Start returns a Gate that admits tests until the context ends.
func Start(ctx context.Context, config Config) *Gate {
	g := &Gate{config: config}
	go func() {
		// The first pause lets every test join the queue, so that priorities count from the start.
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				g.admit(config.Idle())
			case <-ctx.Done():
				return
			}
		}
	}()
	return g
}

// Enter waits for a test's turn. A higher priority goes first. Call leave when the test has ended.
func (g *Gate) Enter(priority int) (leave func()) {
	w := waiter{priority: priority, admitted: make(chan struct{})}
	g.mu.Lock()
	g.waiting = append(g.waiting, w)
	g.mu.Unlock()
	<-w.admitted
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running--
	}
}

func (g *Gate) admit(idle bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	limit := g.config.Least
	if idle {
		limit = max(limit, g.running+1)
	}
	if g.config.Crowded != nil && g.config.Crowded() {
		limit = 1
	}
	slices.SortStableFunc(g.waiting, func(a, b waiter) int { return b.priority - a.priority })
	for len(g.waiting) > 0 && g.running < min(limit, g.config.Most) {
		close(g.waiting[0].admitted)
		g.waiting, g.running = g.waiting[1:], g.running+1
	}
}
