// Package watch keeps caches of API objects current. Unlike a client-go
// informer, a feed says when it is failing, finds its API version again each
// time it lists, takes the results of our own writes, and can be stopped alone.
package watch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

var listBackoff = retry.Backoff{First: 500 * time.Millisecond, Max: 20 * time.Second}

const (
	// minRelist is the least time between two lists, however often Relist is called.
	minRelist = 250 * time.Millisecond
	// stableAfter is how long a watch must last before earlier failures are forgiven.
	stableAfter = 10 * time.Second
	// routineExpiries is how often in a row a resource version may expire before that is a failure.
	routineExpiries = 3
)

// Config describes a feed.
type Config struct {
	Client kube.Client
	// Cluster is a logical cluster, kube.AllClusters, or empty for a physical cluster.
	Cluster string
	// Namespace, if set, limits the feed to one.
	Namespace string
	Selector  kube.Selector
	// Resolve finds the API before each list. retrying is true after a failure.
	Resolve func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error)
	// Keep, if set, may trim an object, and says whether to cache it.
	Keep func(*kube.Object) bool
	// Changed is told of each change, after the cache has it.
	Changed func(Change)
	// Listed, if set, is called after each list and its changes.
	Listed func()
	// Health is told of each failure, and with nil of each watch that opens.
	Health func(error)
}

// Fixed is the Resolve of an API whose version never changes.
func Fixed(mapping resourcemapper.Mapping) func(context.Context, bool) (resourcemapper.Mapping, error) {
	return func(context.Context, bool) (resourcemapper.Mapping, error) { return mapping, nil }
}

// Feed is the cache of one API on one server.
type Feed struct {
	config Config
	store  store
	relist chan struct{}
	eager  atomic.Bool

	mu      sync.Mutex
	mapping resourcemapper.Mapping
	synced  bool
	err     error
}

// NewFeed returns a feed that is empty until it runs.
func NewFeed(config Config) *Feed { return &Feed{config: config, relist: make(chan struct{}, 1)} }

// Run lists and watches until ctx ends. The cache keeps its content through failures.
func (f *Feed) Run(ctx context.Context) {
	failures, relists, expiries := 0, 0, 0
	for {
		started := time.Now()
		interrupted, err := f.attempt(ctx, failures > 0)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > stableAfter && f.Err() == nil {
			failures, relists, expiries = 0, 0, 0
		}
		expired := retry.Classify(err) == retry.Conflict
		if expired {
			expiries++
		}
		if interrupted || err == nil || expired && expiries <= routineExpiries {
			relists++
			retry.Sleep(ctx, listBackoff.Delay(relists, nil)-time.Since(started))
			continue
		}
		if failures++; f.eager.Swap(false) {
			failures = 1
		}
		f.setErr(err)
		f.pause(ctx, listBackoff.Delay(failures, err), err)
	}
}

// attempt runs one list and its watches, until they fail or Relist interrupts the watches.
// A list is never cut short: its refusal would go unheard, and with it the server's Retry-After.
func (f *Feed) attempt(ctx context.Context, retrying bool) (interrupted bool, err error) {
	select {
	case <-f.relist: // The list about to start answers it.
	default:
	}
	mapping, err := f.config.Resolve(ctx, retrying)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done, watching := make(chan error), make(chan struct{})
	go func() { done <- f.reflect(ctx, mapping, watching) }()
	select {
	case err = <-done:
		return false, err
	case <-watching:
	}
	select {
	case err = <-done:
		return false, err
	case <-f.relist:
		cancel()
		return true, <-done
	}
}

func (f *Feed) pause(ctx context.Context, delay time.Duration, cause error) {
	if retry.Classify(cause) == retry.Throttled {
		retry.Sleep(ctx, delay)
		return
	}
	retry.Sleep(ctx, minRelist)
	timer := time.NewTimer(delay - minRelist)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-f.relist:
	case <-timer.C:
	}
}

// Retry cuts a failing feed's backoff short, on a sign that its API is about to work.
func (f *Feed) Retry() {
	f.eager.Store(true)
	f.Relist()
}

// Relist asks for a new list soon, because the cache is known to be wrong.
func (f *Feed) Relist() {
	select {
	case f.relist <- struct{}{}:
	default:
	}
}

func (f *Feed) setErr(err error) {
	f.mu.Lock()
	f.err = err
	f.mu.Unlock()
	f.config.Health(err)
}

// Err returns why the feed is failing, or nil.
func (f *Feed) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err
}

// Synced reports whether a list has ever succeeded.
func (f *Feed) Synced() bool {
	_, synced := f.Mapping()
	return synced
}

// Mapping returns the API of the last list that succeeded, if any has.
func (f *Feed) Mapping() (resourcemapper.Mapping, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.mapping, f.synced
}

// Get returns a cached object, or nil.
func (f *Feed) Get(cluster, namespace, name string) *kube.Object {
	return f.store.get(cluster, namespace, name)
}

// List returns the cached objects. An empty cluster or namespace stands for all.
func (f *Feed) List(cluster, namespace string) []*kube.Object {
	return f.store.list(cluster, namespace)
}

// Len returns the number of cached objects.
func (f *Feed) Len() int {
	f.store.mu.RLock()
	defer f.store.mu.RUnlock()
	return f.store.size
}

// Ticket marks the moment before a request whose answer will be recorded.
type Ticket uint64

// Ticket is to be taken before the request.
func (f *Feed) Ticket() Ticket {
	f.store.mu.RLock()
	defer f.store.mu.RUnlock()
	return Ticket(f.store.removals)
}

// Record caches the server's answer to a request ahead of its watch event, so
// that the next reconcile does not repeat the write.
func (f *Feed) Record(ticket Ticket, answer *kube.Object) {
	if object := answer.DeepCopyObject().(*kube.Object); f.keep(object) {
		f.notify(f.store.put(object, &ticket))
	}
}

func (f *Feed) keep(object *kube.Object) bool {
	if f.config.Cluster == "" {
		// Anybody may put kcp's annotation on a downstream object.
		object.Cluster = ""
	}
	return f.config.Keep == nil || f.config.Keep(object)
}

func (f *Feed) notify(change Change, changed bool) {
	if changed {
		f.config.Changed(change)
	}
}
