// Package sweep deletes the copies and namespaces whose source is missing.
//
// Missing is only a suspicion. A copy goes at once if the upstream proves an
// ordinary deletion. Otherwise it takes a live read that the source does not
// exist, a grace period, a second such read, and room in the guard's budget.
package sweep

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	workers = 4
	// recheck is how often a key is looked at while the caches prove nothing. That costs no request.
	recheck = 5 * time.Second
	// replacedGrace is enough for a copy whose source has a namesake waiting for its place.
	replacedGrace = 5 * time.Second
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
	queue     *retry.Queue
	guard     *guard
	witnesses witnesses

	mu sync.Mutex
	// emptied holds since when each leaving namespace has been without copies.
	emptied map[kube.Key]time.Time
	// absent holds the namespaces that a live read has found missing upstream.
	absent map[kube.Key]bool
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{config: config, queue: retry.NewQueue("sweep"), emptied: map[kube.Key]time.Time{}, absent: map[kube.Key]bool{}}
	c.guard = newGuard(guardConfig{
		budget: config.Budget, ledger: newLedger(config.Client, config.Namespace, config.Target.Current().Identity()), board: config.Board,
		target: config.Target.Current, copies: config.Cluster.Len, doubtful: c.doubtful, accounted: c.accounted,
		requeue: func(key kube.Key) { c.queue.Add(key, retry.Backlog) },
	})
	config.Sources.Subscribe(c.sourceChanged)
	config.Sources.OnAPI(c.enqueueAll)
	config.Cluster.OnAPI(c.enqueueAll)
	config.Cluster.Subscribe(func(event downstream.Event) {
		if event.Old == nil || event.New == nil || event.Old.UID != event.New.UID || event.New.Annotations[workload.AnnotationSource] != event.Old.Annotations[workload.AnnotationSource] ||
			event.Old.Flag(workload.AnnotationKeep) != event.New.Flag(workload.AnnotationKeep) || event.New.DeletionTimestamp != nil {
			c.queue.Add(event.Key, event.Priority())
		}
	})
	return c
}

// Run sweeps until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { c.guard.run(ctx) })
	c.queue.Run(ctx, workers, c.reconcile)
	wg.Wait()
}

func (c *Controller) sourceChanged(event upstream.Event) {
	if event.New == nil && !event.Listed {
		c.witnesses.record(event.Key, event.Old)
	}
	if event.Old == nil || event.New == nil || event.Old.UID != event.New.UID || event.Key.Resource == kube.Namespaces {
		c.queue.Add(event.Key, event.Priority())
	}
}

func (c *Controller) enqueueAll(resource schema.GroupResource) {
	for key := range c.config.Cluster.Copies(resource, "") {
		c.queue.Add(key, retry.Backlog)
	}
	if resource == kube.Namespaces {
		for _, key := range c.config.Cluster.NamespaceKeys() {
			c.queue.Add(key, retry.Backlog)
		}
	}
}

// sourced reports whether a copy is the cached source's to look after, or is going anyway.
func sourced(key kube.Key, copied *kube.Object, source upstream.Source) bool {
	return copied.DeletionTimestamp != nil ||
		source.Object != nil && (translate.MadeFrom(copied, source.Object) || translate.Inheritable(key.Resource, copied, source.Object))
}

// accounted reports whether the caches are complete and leave no copy to suspect.
func (c *Controller) accounted() bool {
	return c.config.Sources.Settled() && c.config.Cluster.Settled() && c.doubtful() == 0
}

// doubtful counts the copies without a source, and those whose source is in a cache that has stopped following kcp.
func (c *Controller) doubtful() (count int) {
	for _, resource := range c.config.Cluster.Resources() {
		for key, copied := range c.config.Cluster.Copies(resource, "") {
			source, present := c.config.Sources.Get(key)
			if !copied.Flag(workload.AnnotationKeep) && (!sourced(key, copied, source) || present && !source.Shard.Current(resource)) {
				count++
			}
		}
	}
	return count
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	if key.Resource == kube.Namespaces {
		return c.sweepNamespace(ctx, key)
	}
	copied, _ := c.config.Cluster.Copy(key)
	source, present := c.config.Sources.Get(key)
	if copied == nil || sourced(key, copied, source) {
		return c.acquit(key)
	}
	seen := c.witnesses.find(key, translate.StampOf(copied).UID)
	on := grounds{uid: copied.UID, witnessed: !seen.at.IsZero()}
	switch marked := copied.Flag(workload.AnnotationKeep); {
	case seen.keep && !marked:
		return c.config.Cluster.Annotate(ctx, key, copied, workload.AnnotationKeep, "true")
	case seen.keep || marked && !on.witnessed:
		return c.acquit(key)
	case c.config.Target.Detach() == workload.DetachOrphan:
		c.guard.clear(key)
		return retry.Later(recheck)
	}
	grace, investigate := c.config.Grace, func() (upstream.Evidence, error) {
		return c.config.Upstream.Investigate(ctx, c.missing(key, seen))
	}
	if present {
		grace, investigate = min(grace, replacedGrace), func() (upstream.Evidence, error) {
			// If the namesake is real, then the copy's own source is no more.
			_, err := source.Reread(ctx)
			return upstream.Vanished, err
		}
	}
	return c.sweepCopy(ctx, key, copied, on, grace, investigate)
}

func (c *Controller) sweepCopy(ctx context.Context, key kube.Key, copied *kube.Object, on grounds, grace time.Duration, investigate func() (upstream.Evidence, error)) error {
	since, suspected := c.guard.suspectedSince(key, on)
	if wait := grace - time.Since(since); suspected && wait > 0 {
		return retry.Later(wait)
	}
	if suspected && c.guard.holds(key) {
		return nil // The guard queues it again when that changes.
	}
	evidence, err := investigate()
	switch {
	case err != nil:
		return err
	case evidence == upstream.Deleted:
		c.guard.clear(key)
		return c.delete(ctx, key, copied, metrics.CauseSource)
	case evidence == upstream.Present:
		c.guard.clear(key)
		return upstream.ErrStale
	case evidence == upstream.Unknown:
		c.guard.clear(key)
		return retry.Later(recheck)
	case !suspected:
		c.guard.suspect(key, on)
		return retry.Later(grace)
	}
	if err := c.guard.admit(ctx, key); errors.Is(err, errHeld) {
		return nil
	} else if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Deleting a copy whose source has vanished", "object", key.String())
	return c.delete(ctx, key, copied, metrics.CauseVanished)
}

// delete spares a copy that has changed since we judged it, as when a new source has just taken it over.
func (c *Controller) delete(ctx context.Context, key kube.Key, copied *kube.Object, cause string) error {
	request := resourcemapper.Request{Operation: "delete", Key: key, Version: copied.GroupVersionKind().Version}
	err := c.config.Cluster.Do(ctx, request, func(client kube.Client, ref kube.Ref) error { return kube.DeleteUnchanged(ctx, client, ref, copied) })
	if err == nil {
		metrics.Deleted.WithLabelValues(cause).Inc()
	} else if retry.Classify(err) != retry.NotFound {
		return err
	}
	// It stays a suspect until the cache loses it, or it would be suspected and charged again.
	return retry.Later(retry.MaxDelay)
}

func (c *Controller) missing(key kube.Key, seen witness) upstream.Missing {
	missing := upstream.Missing{Key: key, Witnessed: seen.at}
	for _, name := range c.config.Cluster.NamespacesOf(key.Cluster) {
		located, _ := c.config.Cluster.Locate(name)
		if namespace := c.config.Cluster.NamespaceObject(key.Cluster, located.Namespace); namespace != nil && namespace.Annotations[workload.AnnotationEndpoint] != "" {
			missing.Shard = namespace.Annotations[workload.AnnotationEndpoint]
			break
		}
	}
	return missing
}

// acquit ends the case of a key that has nothing to sweep.
func (c *Controller) acquit(key kube.Key) error {
	c.guard.clear(key)
	c.mu.Lock()
	delete(c.emptied, key)
	delete(c.absent, key)
	c.mu.Unlock()
	if c.witnesses.expire(key) {
		return retry.Later(witnessMemory)
	}
	return nil
}
