// Package sweep looks after the copies whose source is missing or was replaced,
// and after cluster namespaces. Package lifecycle decides what becomes of them.
// The sweep supplies the waits, and the deletion guard.
package sweep

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	workers = 4
	// recheck is how often a key is looked at while the caches prove nothing. That costs no request.
	recheck = 5 * time.Second
	// replacedGrace is enough for a copy whose source has a namesake waiting for its place.
	replacedGrace = 5 * time.Second
	// warmUp bounds the wait for every cache at the start, so that one which fails holds up no other.
	warmUp = 10 * time.Second
)

// Config describes the controller.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Target   *target.Monitor
	Board    *health.Board
	// Client and Namespace are where the guard keeps its ledger.
	Client    kube.Client
	Namespace string
	Budget    Budget
	// Grace is how long a source must stay missing.
	Grace time.Duration
	// NamespaceDelay is how long a namespace stays after its source and last copy.
	NamespaceDelay time.Duration
}

// Controller sweeps.
type Controller struct {
	config    Config
	judge     fate.Judge
	queue     *retry.Queue
	guard     *guard
	deletions deletions
	// started is false during the warm-up.
	started atomic.Bool

	mu sync.Mutex
	// emptied holds since when each leaving namespace has been without copies.
	emptied map[kube.Key]time.Time
	// absent holds the namespaces that a live read has found missing upstream.
	absent map[kube.Key]bool
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{config: config, queue: retry.NewQueue("sweep"), emptied: map[kube.Key]time.Time{}, absent: map[kube.Key]bool{}}
	id := config.Target.Current().Identity()
	c.judge = fate.Judge{Sources: config.Sources, KCP: generation.Of(config.Upstream), Cluster: config.Cluster, TargetKey: id.Key()}
	c.guard = newGuard(guardConfig{
		budget: config.Budget, ledger: newLedger(config.Client, config.Namespace, id), board: config.Board,
		target: config.Target.Current, copies: config.Cluster.Len, doubtful: c.doubtful, accounted: c.accounted,
		requeue: func(key kube.Key) { c.queue.Add(key, retry.Backlog) },
	})
	config.Sources.Subscribe(c.sourceChanged)
	config.Sources.OnAPI(c.enqueueAll)
	config.Cluster.OnAPI(c.enqueueAll)
	config.Cluster.Subscribe(c.copyChanged)
	return c
}

// Run sweeps until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { c.guard.run(ctx) })
	wg.Go(func() { c.start(ctx) })
	c.queue.Run(ctx, workers, c.reconcile)
	wg.Wait()
}

// start looks at every copy once the caches have loaded. Until then each list would have them all looked at in vain.
func (c *Controller) start(ctx context.Context) {
	for began := time.Now(); !c.judge.CachesComplete() && time.Since(began) < warmUp && retry.Sleep(ctx, warmUp/100); {
	}
	c.started.Store(true)
	for _, resource := range append(c.config.Cluster.Resources(), kube.Namespaces) {
		c.enqueueAll(resource)
	}
}

func (c *Controller) enqueue(key kube.Key, priority retry.Priority) {
	if priority == retry.Fresh || c.started.Load() {
		c.queue.Add(key, priority)
	}
}

func (c *Controller) sourceChanged(event upstream.Event) {
	if event.New == nil && !event.Listed {
		c.deletions.record(event.Key, event.Old)
	}
	// The same object for both means that its placement has changed, and with it the fate of a namesake's copy.
	if event.Old == nil || event.New == nil || event.Old.UID != event.New.UID || event.Old == event.New ||
		event.Key.Resource == kube.Namespaces {
		c.enqueue(event.Key, event.Priority())
	}
}

func (c *Controller) copyChanged(event downstream.Event) {
	old, updated := event.Old, event.New
	if old == nil || updated == nil || old.UID != updated.UID || updated.DeletionTimestamp != nil ||
		old.Annotations[workload.AnnotationSource] != updated.Annotations[workload.AnnotationSource] ||
		lifecycle.ReadKeep(old.Annotations) != lifecycle.ReadKeep(updated.Annotations) {
		c.enqueue(event.Key, event.Priority())
	}
}

func (c *Controller) enqueueAll(resource schema.GroupResource) {
	if !c.started.Load() {
		return
	}
	if resource == kube.APIBindings { // They say which sources only linger.
		for _, claimed := range consent.Claimed {
			c.enqueueAll(claimed)
		}
	}
	for key := range c.config.Cluster.Copies(resource, "") {
		if sourceless(c.judge.Look(key)) { // Few are, and a key takes room in the queue.
			c.queue.Add(key, retry.Backlog)
		}
	}
	if resource == kube.Namespaces {
		for _, key := range c.config.Cluster.NamespaceKeys() {
			c.queue.Add(key, retry.Backlog)
		}
	}
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	if key.Resource == kube.Namespaces {
		return c.sweepNamespace(ctx, key)
	}
	return c.sweepCopy(ctx, key)
}

// forget drops what is known of a key that has nothing to sweep.
func (c *Controller) forget(key kube.Key) error {
	c.guard.clear(key)
	c.mu.Lock()
	delete(c.emptied, key)
	delete(c.absent, key)
	c.mu.Unlock()
	if c.deletions.expire(key) {
		return retry.Later(deletionMemory)
	}
	return nil
}
