// Package placement puts each tenant namespace on one target of a location, on
// current kcp, where the server does not. One syncer runs it, under a lease.
// Decisions are stored on the namespaces, so any other can carry on.
package placement

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/leftovers"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	workers = 4
	// warmUp bounds the wait for every cache at the start, so that one failing shard holds up no other.
	warmUp = 10 * time.Second
)

// Config describes a Placer.
type Config struct {
	// Client reaches the location workspace.
	Client kube.Client
	// Location is the logical cluster that holds the SyncTargets.
	Location string
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Board    *health.Board
	// Binding returns the workspace's APIBinding if it lets us place its namespaces.
	Binding func(cluster string) *kube.Object
}

// Placer places namespaces.
type Placer struct {
	config Config
	// running is nil unless this syncer holds the lease.
	running atomic.Pointer[term]
}

// term is the state of one Run.
type term struct {
	Config
	annotation string
	began      metav1.Time
	queue      *retry.Queue
	targets    *targets
	ledger     *ledger
	families   families
}

// New returns a placer and subscribes it to the sources.
func New(config Config) *Placer {
	p := &Placer{config: config}
	config.Sources.Subscribe(func(event upstream.Event) {
		if t := p.running.Load(); t != nil {
			t.sourceChanged(event)
		}
	})
	return p
}

// Run places until ctx ends. It can be called again, and carries on from what is stored.
func (p *Placer) Run(ctx context.Context) {
	t := &term{
		Config: p.config, annotation: workload.AnnotationPlacementPrefix + p.config.Location, began: metav1.Now().Rfc3339Copy(),
		queue: retry.NewQueue("placement"), ledger: newLedger(),
	}
	t.targets = newTargets(p.config, func() { t.enqueueAll("") })
	p.running.Store(t)
	defer p.running.Store(nil)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { t.targets.run(ctx) })
	t.countStored(ctx)
	wg.Go(func() { t.findHeld(ctx) })
	t.queue.Run(ctx, workers, t.reconcile)
}

// countStored learns every target's load before the first new namespace is placed.
func (t *term) countStored(ctx context.Context) {
	for start := time.Now(); !t.Sources.Settled() && time.Since(start) < warmUp && retry.Sleep(ctx, warmUp/100); {
	}
	for _, namespace := range t.Sources.List(kube.Namespaces, "", "") {
		binding := t.Binding(namespace.Key.Cluster)
		t.ledger.count(namespace.Key, t.stored(namespace), binding != nil && staysTogether(namespace.Object, binding))
	}
}

func (t *term) sourceChanged(event upstream.Event) {
	switch key := event.Key; {
	case key.Resource == kube.Namespaces:
		t.enqueue(key, event.Priority())
	case key.Resource == kube.APIBindings:
		t.enqueueAll(key.Cluster)
	case (event.Old == nil || event.New == nil) && t.Upstream.Finalizes(key.Resource):
		t.queue.Add(key.Home(), retry.Backlog)
	}
}

func (t *term) enqueueAll(cluster string) {
	for _, namespace := range t.Sources.List(kube.Namespaces, cluster, "") {
		t.enqueue(namespace.Key, retry.Backlog)
	}
}

func (t *term) enqueue(namespace kube.Key, priority retry.Priority) {
	t.queue.Add(namespace, priority)
	if namespace.Name == metav1.NamespaceDefault {
		t.queue.Add(namespace.Sibling(kube.Namespaces, metav1.NamespaceSystem), retry.Backlog)
	}
}

func (t *term) stored(namespace upstream.Source) workload.Placement {
	placement, _ := workload.ParsePlacement(namespace.Annotations[t.annotation])
	return placement
}

func (t *term) reconcile(ctx context.Context, key kube.Key) error {
	targets, current := t.targets.fleet()
	if !current {
		return nil // Every namespace is queued again when they are.
	}
	if key.Resource != kube.Namespaces {
		return t.release(ctx, key, targets)
	}
	if key.Name == metav1.NamespaceSystem {
		return t.ensureSystemNamespace(ctx, key)
	}
	namespace, exists := t.Sources.Get(key)
	binding := t.Binding(key.Cluster)
	if !exists || binding == nil || namespace.DeletionTimestamp != nil || workload.IsSystemNamespace(key.Name) {
		t.ledger.forget(key)
		return nil
	}
	if leftovers.Marked(namespace.Object) {
		return nil // It is about to be deleted, or to lose the mark.
	}
	d := t.ledger.decide(key, time.Now(), t.request(namespace, binding, targets))
	if patch := t.patch(namespace, d.Placement, targets); patch != nil && !d.undecided {
		if _, err := namespace.Patch(ctx, patch); err != nil {
			return err
		}
	}
	if d.waiting || d.polling {
		return retry.Later(recheck)
	}
	return nil
}
