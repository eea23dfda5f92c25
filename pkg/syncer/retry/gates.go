package retry

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
)

var probeBackoff = Backoff{First: 500 * time.Millisecond, Max: 15 * time.Second}

const (
	// probeSpacing separates the probes of one API across workspaces. A probe is
	// at most a discovery and a request, which keeps an outage under one a second.
	probeSpacing = 2500 * time.Millisecond
	// workingMemory is how long a success in one workspace shows that others fail for reasons of their own.
	workingMemory = time.Minute
	// failingObjects is how many objects must fail in a row with a server error
	// before the fault counts as the API's and not as theirs.
	failingObjects = 3
	// wakeInterval is how long woken keys get to take a due probe before more are woken.
	wakeInterval = 100 * time.Millisecond
	// idleTimeout is how long a closed gate stays without a key that needs it.
	idleTimeout = 5 * time.Second
)

// Parked is the error of a request whose scope is failing. A Queue keeps its
// key until the scope works again.
type Parked struct {
	Scope Scope
	// Cause is the scope's last error, which may be about another object.
	Cause error
	// sent is false when the request was spared, and so did not fail itself.
	sent  bool
	gates *Gates
}

func (p *Parked) Error() string { return "cannot " + p.Scope.String() + ": " + p.Cause.Error() }
func (p *Parked) Unwrap() error { return p.Cause }

func (p *Parked) wait(w waiter) { p.gates.park(p.Scope, w) }

type waiter struct {
	queue *Queue
	key   kube.Key
}

// gate exists only for a scope with recent failures.
type gate struct {
	failed   map[string]bool // The objects that failed while it was still open.
	cause    error           // Set once it is closed.
	failures int
	due      time.Time
	probing  bool
	waiting  []waiter
	isWaiter map[waiter]bool
	timer    *time.Timer
}

// Gates stop requests to a failing scope. One real request at a time is let
// through as a probe, and its success wakes every key that waited.
type Gates struct {
	side   string
	report func(Scope, error)

	mu        sync.Mutex
	gates     map[Scope]*gate
	nextProbe map[Scope]time.Time
	// worked holds when each operation last succeeded in any workspace.
	worked map[Scope]time.Time
}

// NewGates returns open gates. report is told when a scope closes, and with a
// nil error when it opens. It must not call back.
func NewGates(side string, report func(Scope, error)) *Gates {
	metrics.Parked.WithLabelValues(side)
	return &Gates{side: side, report: report, gates: map[Scope]*gate{}, nextProbe: map[Scope]time.Time{}, worked: map[Scope]time.Time{}}
}

// Do runs request, which is about the named object, unless its scope or server is failing.
func (g *Gates) Do(ctx context.Context, scope Scope, object string, request func() error) error {
	server := Scope{Server: scope.Server}
	probes, err := g.enter(server, scope)
	if err != nil {
		return err
	}
	err = request()

	g.mu.Lock()
	defer g.mu.Unlock()
	for scope, gate := range probes {
		gate.probing = false
		g.scheduleProbe(scope, gate, wakeInterval, 1)
	}
	// A request that its caller gave up, or may not send, says nothing of the server. Others may still be using these gates.
	if ctx.Err() != nil || fenced(err) {
		return err
	}
	class := Classify(err)
	if class.AffectsServer() {
		return g.close(server, err, probes[server] != nil)
	}
	g.succeed(server, probes[server] != nil)
	if class == RouteMissing || class == Forbidden || class == Failing && g.keepsFailing(scope, object) {
		return g.close(scope, err, probes[scope] != nil)
	}
	if class != Failing {
		g.noteWorking(scope)
		g.succeed(scope, probes[scope] != nil)
	}
	return err
}

// enter returns the closed gates for which this request is the probe.
func (g *Gates) enter(scopes ...Scope) (map[Scope]*gate, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	probes := map[Scope]*gate{}
	for _, scope := range scopes {
		gate := g.gates[scope]
		if gate == nil || gate.cause == nil {
			continue
		}
		if gate.probing || time.Now().Before(gate.due) {
			return nil, &Parked{Scope: scope, Cause: gate.cause, gates: g}
		}
		probes[scope] = gate
	}
	for _, gate := range probes {
		gate.probing = true
	}
	return probes, nil
}

func (g *Gates) gate(scope Scope) *gate {
	if g.gates[scope] == nil {
		g.gates[scope] = &gate{failed: map[string]bool{}, isWaiter: map[waiter]bool{}}
	}
	return g.gates[scope]
}

func (g *Gates) keepsFailing(scope Scope, object string) bool {
	gate := g.gate(scope)
	if gate.cause != nil {
		return true
	}
	gate.failed[object] = true
	// Forget these failures unless they go on.
	gate.due = time.Now().Add(MaxDelay)
	g.scheduleProbe(scope, gate, MaxDelay, 1)
	return len(gate.failed) >= failingObjects
}

// close stops the requests of a scope. Those that were already under way do not count as further failures.
func (g *Gates) close(scope Scope, cause error, probe bool) error {
	gate := g.gate(scope)
	if gate.cause == nil || probe {
		gate.failures++
		gate.cause = cause
		gate.due = g.probeTime(scope, probeBackoff.Delay(gate.failures, cause), gate.failures)
		g.scheduleProbe(scope, gate, time.Until(gate.due), 1)
		g.report(scope, cause)
	}
	return &Parked{Scope: scope, Cause: cause, sent: true, gates: g}
}

// probeTime exempts a first failure from the spacing, so that a blip in one
// workspace does not queue behind the lasting faults of others. While the
// operation works nowhere it is one outage, and each probe stands for all
// workspaces. Otherwise each needs its own, at least every MaxDelay.
func (g *Gates) probeTime(scope Scope, delay time.Duration, failures int) time.Time {
	now := time.Now()
	due := now.Add(delay)
	if scope.Resource.Empty() || failures == 1 {
		return due
	}
	if next := g.nextProbe[scope.api()]; next.After(due) {
		due = next
	}
	if now.Sub(g.worked[scope.everywhere()]) < workingMemory {
		due = now.Add(min(due.Sub(now), MaxDelay))
	}
	g.nextProbe[scope.api()] = due.Add(probeSpacing)
	return due
}

// noteWorking brings forward the probes that were spread out for one outage.
func (g *Gates) noteWorking(scope Scope) {
	now := time.Now()
	if now.Sub(g.worked[scope.everywhere()]) >= workingMemory && g.nextProbe[scope.api()].Sub(now) > MaxDelay {
		g.hurry(func(other Scope) bool { return other.api() == scope.api() })
	}
	g.worked[scope.everywhere()] = now
}

// succeed lets only a probe open a closed gate: an older request proves nothing.
func (g *Gates) succeed(scope Scope, probe bool) {
	gate := g.gates[scope]
	if gate == nil || gate.cause != nil && !probe {
		return
	}
	g.open(scope, gate)
	if probe {
		// What healed in one workspace has probably healed in the others.
		g.hurry(func(other Scope) bool { return other.api() == scope.api() })
	}
}

func (g *Gates) open(scope Scope, gate *gate) {
	delete(g.gates, scope)
	gate.timer.Stop()
	g.wake(gate, len(gate.waiting), Backlog)
	if gate.cause != nil {
		g.report(scope, nil)
	}
}

// Hurry makes the probes of a server's API due now, on a sign that it is back.
func (g *Gates) Hurry(server string, resource schema.GroupResource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hurry(func(s Scope) bool { return s.Server == server && (s.Resource == resource || s.Resource.Empty()) })
}

func (g *Gates) hurry(match func(Scope) bool) {
	for scope, gate := range g.gates {
		if match(scope) && gate.cause != nil && Classify(gate.cause) != Throttled {
			gate.due = time.Now()
			g.scheduleProbe(scope, gate, 0, 1)
			delete(g.nextProbe, scope.api())
		}
	}
}

func (g *Gates) park(scope Scope, w waiter) {
	g.mu.Lock()
	defer g.mu.Unlock()
	gate := g.gates[scope]
	switch {
	case gate == nil || gate.cause == nil:
		w.queue.Add(w.key, Backlog)
	case !gate.isWaiter[w]:
		gate.isWaiter[w] = true
		gate.waiting = append(gate.waiting, w)
		metrics.Parked.WithLabelValues(g.side).Inc()
	}
}

// wake takes keys from the front. A failed probe rejoins at the back, so one
// bad object cannot be the probe for ever.
func (g *Gates) wake(gate *gate, count int, priority Priority) {
	count = min(count, len(gate.waiting))
	for _, w := range gate.waiting[:count] {
		delete(gate.isWaiter, w)
		w.queue.Add(w.key, priority)
	}
	gate.waiting = gate.waiting[count:]
	metrics.Parked.WithLabelValues(g.side).Sub(float64(count))
}

// scheduleProbe wakes batch waiting keys once the probe is due. A woken key may no longer
// need the request, so it goes on waking them, twice as many each time, until one sends it.
func (g *Gates) scheduleProbe(scope Scope, gate *gate, delay time.Duration, batch int) {
	if gate.timer != nil {
		gate.timer.Stop()
	}
	gate.timer = time.AfterFunc(delay, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		switch overdue := time.Since(gate.due); {
		case g.gates[scope] != gate || gate.probing:
		case overdue < 0:
			g.scheduleProbe(scope, gate, -overdue, 1)
		case len(gate.waiting) == 0 && overdue > idleTimeout:
			g.open(scope, gate)
		default:
			g.wake(gate, batch, Fresh)
			g.scheduleProbe(scope, gate, wakeInterval, min(2*batch, 1024))
		}
	})
}

// Stop opens every gate, ending their timers. Call it once no request is under way.
func (g *Gates) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for scope, gate := range g.gates {
		g.open(scope, gate)
	}
}
