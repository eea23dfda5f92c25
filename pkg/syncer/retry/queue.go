package retry

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
)

var keyBackoff = Backoff{First: 100 * time.Millisecond, Max: MaxDelay}

// ErrAwaitsEvent, returned by a reconcile, says that something else will add the key when its work can go on.
// It is no failure, and a key that has just been changed stays Fresh.
var ErrAwaitsEvent = errors.New("the work waits for an event")

// Later, returned by a reconcile, asks to run again after that long. It is no failure, and a key that has just been changed stays Fresh.
type Later time.Duration

func (l Later) Error() string { return "try again in " + time.Duration(l).String() }

// Queue feeds keys to workers, one worker for a key at a time.
type Queue struct {
	name    string
	order   *fair
	latency prometheus.Observer

	mu       sync.Mutex
	failures map[kube.Key]int
	timers   map[kube.Key]*time.Timer
}

// NewQueue returns a queue whose name labels its metrics and logs.
func NewQueue(name string) *Queue {
	return &Queue{
		name: name, order: newFair(), failures: map[kube.Key]int{}, timers: map[kube.Key]*time.Timer{},
		latency: metrics.Latency.WithLabelValues(name),
	}
}

// Add queues a key, or raises its priority if it is already queued.
func (q *Queue) Add(key kube.Key, priority Priority) { q.order.add(key, priority) }

// Waiting reports whether a key is backing off after a failure.
func (q *Queue) Waiting(key kube.Key) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.failures[key] > 0
}

// Run reconciles keys until ctx ends, and returns when all workers have. While a backlog,
// or fewer workspaces than that, hold all the workers, a workspace that has none gets one more.
func (q *Queue) Run(ctx context.Context, workers int, reconcile func(context.Context, kube.Key) error) {
	defer q.publish()()
	var wg sync.WaitGroup
	for range q.order.open(workers) {
		wg.Go(func() {
			for q.processNext(ctx, reconcile) {
			}
		})
	}
	<-ctx.Done()
	q.order.close()
	wg.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, timer := range q.timers {
		timer.Stop()
	}
}

// publish shows the queue in the metrics until stop is called.
func (q *Queue) publish() (stop func()) {
	// A counter that first appears at 1 hides that increase from rate().
	for _, class := range failureClasses {
		metrics.Errors.WithLabelValues(q.name, string(class))
	}
	stopDepth := metrics.QueueDepth.Track(func() float64 { return float64(q.order.depth()) }, q.name)
	stopAge := metrics.QueueAge.Track(func() float64 { return q.order.age().Seconds() }, q.name)
	return func() {
		stopDepth()
		stopAge()
	}
}

func (q *Queue) processNext(ctx context.Context, reconcile func(context.Context, kube.Key) error) bool {
	key, open := q.order.take()
	if !open || ctx.Err() != nil {
		return false
	}
	err := reconcile(ctx, key)
	if ctx.Err() == nil {
		q.settle(ctx, key, err)
	}
	waits := errors.Is(err, ErrAwaitsEvent) || errors.As(err, new(Later))
	q.latency.Observe(time.Since(q.order.finish(key, waits)).Seconds())
	return true
}

// settle arranges the key's next run. Each reconcile replaces the last one's
// arrangement, so a success leaves no timer behind.
func (q *Queue) settle(ctx context.Context, key kube.Key, err error) {
	var later Later
	var parked *Parked
	switch {
	case err == nil, errors.Is(err, ErrAwaitsEvent):
		q.schedule(key, 0, 0)
	case errors.As(err, &later):
		q.schedule(key, 0, max(time.Duration(later), time.Millisecond))
	case errors.As(err, &parked):
		q.schedule(key, 0, 0)
		if parked.sent {
			metrics.Errors.WithLabelValues(q.name, string(Classify(err))).Inc()
		}
		parked.wait(waiter{queue: q, key: key})
	default:
		q.mu.Lock()
		failures := q.failures[key] + 1
		q.mu.Unlock()
		metrics.Errors.WithLabelValues(q.name, string(Classify(err))).Inc()
		klog.FromContext(ctx).V(4).Info("Will retry", "queue", q.name, "object", key.String(), "class", Classify(err))
		q.schedule(key, failures, keyBackoff.Delay(failures, err))
	}
}

func (q *Queue) schedule(key kube.Key, failures int, delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if timer := q.timers[key]; timer != nil {
		timer.Stop()
	}
	delete(q.timers, key)
	delete(q.failures, key)
	if failures > 0 {
		q.failures[key] = failures
	}
	if delay > 0 {
		q.timers[key] = time.AfterFunc(delay, func() { q.Add(key, Backlog) })
	}
}
