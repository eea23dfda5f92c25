// Package placement puts each tenant namespace on one target of a location, on
// current kcp, where the server does not. One syncer runs it, under a lease.
package placement

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const workers = 4

// Config describes a Placer.
type Config struct {
	// Client reaches the location workspace.
	Client kube.Client
	// Location is the logical cluster that holds the SyncTargets.
	Location string
	Sources  *upstream.Sources
	Board    *health.Board
	// Binding returns the workspace's APIBinding if it lets us place its namespaces.
	Binding func(cluster string) *kube.Object
}

// Placer places namespaces.
type Placer struct {
	config     Config
	annotation string

	mu    sync.Mutex
	queue *retry.Queue // Nil unless running.
	// decided holds the last placement of each namespace that we saw granted or
	// wrote. It counts the load, and restores a placement that a tenant wiped.
	decided map[kube.Key]workload.Placement
	load    map[string]int
}

// New returns a placer and subscribes it to the sources.
func New(config Config) *Placer {
	p := &Placer{config: config, annotation: workload.AnnotationPlacementPrefix + config.Location}
	config.Sources.Subscribe(func(event upstream.Event) {
		switch event.Key.Resource {
		case kube.Namespaces:
			p.enqueue(event.Priority(), event.Key)
		case kube.APIBindings:
			p.enqueueAll(event.Key.Cluster)
		}
	})
	return p
}

func (p *Placer) enqueue(priority retry.Priority, keys ...kube.Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		if p.queue != nil {
			p.queue.Add(key, priority)
		}
	}
}

func (p *Placer) enqueueAll(cluster string) {
	for _, namespace := range p.config.Sources.List(kube.Namespaces, cluster, "") {
		p.enqueue(retry.Backlog, namespace.Key)
	}
}

// Run places until ctx ends. It can be called again, and carries on from what is stored.
func (p *Placer) Run(ctx context.Context) {
	queue := retry.NewQueue("placement")
	p.mu.Lock()
	p.queue, p.decided, p.load = queue, map[kube.Key]workload.Placement{}, map[string]int{}
	p.mu.Unlock()
	targets := newTargets(p.config, func() { p.enqueueAll("") })
	var wg sync.WaitGroup
	wg.Go(func() { targets.run(ctx) })
	queue.Run(ctx, workers, func(ctx context.Context, key kube.Key) error { return p.reconcile(ctx, key, targets) })
	wg.Wait()
	p.mu.Lock()
	p.queue = nil
	p.mu.Unlock()
}

func (p *Placer) reconcile(ctx context.Context, key kube.Key, targets *targets) error {
	namespace, exists := p.config.Sources.Get(key)
	binding := p.config.Binding(key.Cluster)
	if !exists || binding == nil || namespace.DeletionTimestamp != nil || slices.Contains(systemNamespaces, key.Name) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.record(key, workload.Placement{})
		return nil
	}
	candidates, current := targets.candidates()
	if !current {
		return nil // Every namespace is queued again when they are.
	}
	selector, overridden := namespace.Annotations[workload.AnnotationSelector]
	if !overridden {
		selector = binding.Annotations[workload.AnnotationSelector]
	}
	stored, _ := workload.ParsePlacement(namespace.Annotations[p.annotation])
	placement := p.place(key, request{cluster: key.Cluster, uid: namespace.UID, selector: selector, current: stored}, candidates)
	patch := p.patch(namespace.Object, placement, candidates)
	if patch == nil {
		return nil
	}
	_, err := namespace.Patch(ctx, patch)
	return err
}

func (p *Placer) place(key kube.Key, r request, candidates []candidate) workload.Placement {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.decided[key]; last.Target != nil {
		r.current = last
	}
	for i := range candidates {
		candidates[i].load = p.load[candidates[i].Name]
	}
	placement := decide(r, candidates, time.Now())
	p.record(key, placement)
	return placement
}

// record must be called with the lock held.
func (p *Placer) record(key kube.Key, placement workload.Placement) {
	if last := p.decided[key]; last.Target != nil {
		p.load[last.Target.Name]--
	}
	delete(p.decided, key)
	if placement.Target != nil {
		p.decided[key] = placement
		p.load[placement.Target.Name]++
	}
}

// patch stores a placement, or is nil if it is stored. The state labels only
// show it, as on kcp v0.11; no syncer believes them.
func (p *Placer) patch(namespace *kube.Object, placement workload.Placement, candidates []candidate) kube.Map {
	labels := kube.Map{}
	for _, c := range candidates {
		label := workload.LabelStatePrefix + c.key
		if placed := placement.Target != nil && placement.Target.Name == c.Name; placed && namespace.Labels[label] != workload.StateSync {
			labels[label] = workload.StateSync
		} else if _, labelled := namespace.Labels[label]; !placed && labelled {
			labels[label] = nil
		}
	}
	if len(labels) == 0 && namespace.Annotations[p.annotation] == placement.String() {
		return nil
	}
	return kube.Map{"metadata": kube.Map{
		"resourceVersion": namespace.ResourceVersion, "labels": labels, "annotations": kube.Map{p.annotation: placement.String()},
	}}
}
