package apiexport

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/seal"
	"github.com/syncer/syncer/internal/workspacepath"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// A seal cannot tell the current decision from an old one that a tenant, or a
// restored backup, has put back. So each cluster namespace records the newest
// decision, out of the tenant's reach.

const (
	recordWorkers = 2
	// placerFirst is how long the placer gets to restore a decision by itself. A new one cannot: it has no memory.
	placerFirst = 3 * time.Second
)

// placement holds an order to leave against the record.
func (u *Upstream) placement(namespace *kube.Object) lifecycle.Placement {
	current := u.placements.current(namespace)
	if current.fact != lifecycle.Elsewhere {
		return current.fact
	}
	switch text, recorded := u.recorded(namespace); {
	case current.serial < recorded.serial:
		return lifecycle.PlacementUnknown
	case text != "" && recorded.trust != seal.Sealed:
		return lifecycle.NamesakeElsewhere
	}
	return lifecycle.Elsewhere
}

// recorded returns the record of an upstream namespace. Its serial is zero unless it is sealed for this very namespace.
func (u *Upstream) recorded(namespace *kube.Object) (string, meaning) {
	if u.config.Cluster != nil {
		if copied := u.config.Cluster.NamespaceObject(namespace.Cluster, namespace.Name); copied != nil {
			text := copied.Annotations[workload.AnnotationLastPlacement]
			return text, u.placements.of(text, namespace)
		}
	}
	return "", meaning{}
}

// record keeps what the seal covers, and not what changes under one serial.
func (u *Upstream) record(namespace *kube.Object) string {
	p, _ := workload.ParsePlacement(namespace.Annotations[u.placements.annotation])
	return workload.Placement{Target: p.Target, Next: p.Next, Orphaned: p.Orphaned, Serial: p.Serial, Seal: p.Seal}.String()
}

// NamespaceRecord names the source's shard, its workspace's path and its placement.
func (u *Upstream) NamespaceRecord(source upstream.Source) map[string]string {
	annotations := map[string]string{workload.AnnotationEndpoint: source.Shard.Name()}
	if path := workspacepath.Of(u.Binding(source.Key.Cluster)); path != "" {
		annotations[workload.AnnotationPath] = path
	}
	if namespace, _ := source.Shard.Get(source.Key.Home()); u.placements.current(namespace.Object).trust == seal.Sealed {
		annotations[workload.AnnotationLastPlacement] = u.record(namespace.Object)
	}
	return annotations
}

// recorder keeps the records, and writes one back when kcp has lost its decision.
type recorder struct {
	*Upstream
	queue *retry.Queue
	// restores slows a fight with a tenant's tool that keeps undoing the annotation.
	restores retry.Pacer

	mu sync.Mutex
	// doubted holds since when each namespace has had a placement that we cannot believe.
	doubted map[kube.Key]time.Time
}

func newRecorder(u *Upstream) *recorder {
	r := &recorder{
		Upstream: u, queue: retry.NewQueue("record"), doubted: map[kube.Key]time.Time{},
		restores: retry.Pacer{Backoff: retry.Backoff{First: placerFirst, Max: retry.MaxDelay}},
	}
	enqueue := func(key kube.Key) {
		if key.Resource == kube.Namespaces {
			r.queue.Add(key, retry.Backlog)
		}
	}
	u.config.Sources.Subscribe(func(event upstream.Event) {
		if enqueue(event.Key); event.Key.Resource == kube.APIBindings && workspacepath.Of(event.Old) != workspacepath.Of(event.New) {
			for _, namespace := range u.config.Sources.List(kube.Namespaces, event.Key.Cluster, "") {
				enqueue(namespace.Key)
			}
		}
	})
	u.config.Cluster.Subscribe(func(event downstream.Event) { enqueue(event.Key) })
	return r
}

func (r *recorder) run(ctx context.Context) {
	r.queue.Run(ctx, recordWorkers, r.reconcile)
	for key := range r.doubted {
		r.config.Board.Drop(doubtID(key))
	}
}

func (r *recorder) reconcile(ctx context.Context, key kube.Key) error {
	namespace, found := r.config.Sources.Get(key)
	copied := r.config.Cluster.NamespaceObject(key.Cluster, key.Name)
	if !found || copied == nil || namespace.DeletionTimestamp != nil || copied.DeletionTimestamp != nil || r.Binding(key.Cluster) == nil {
		r.believe(key)
		return nil
	}
	current := r.placements.current(namespace.Object)
	text, recorded := r.recorded(namespace.Object)
	// A placer of a release without seals would undo a restored decision at once.
	if recorded.serial > current.serial && current.trust != seal.Granted {
		return r.restore(ctx, namespace, text)
	}
	// An earlier namespace's record must stay for as long as its copies do.
	if current.serial > recorded.serial && r.config.MayRecord && r.placement(namespace.Object) != lifecycle.NamesakeElsewhere {
		return r.config.Cluster.PatchNamespace(ctx, key, copied, nil, kube.Map{workload.AnnotationLastPlacement: r.record(namespace.Object)})
	}
	if current.trust != seal.Sealed && r.placement(namespace.Object) == lifecycle.PlacementUnknown {
		return r.report(key)
	}
	r.believe(key)
	if path := workspacepath.Of(r.Binding(key.Cluster)); path != "" && path != copied.Annotations[workload.AnnotationPath] && r.config.MayRecord {
		return r.config.Cluster.PatchNamespace(ctx, key, copied, nil, kube.Map{workload.AnnotationPath: path})
	}
	return nil
}

func (r *recorder) restore(ctx context.Context, namespace upstream.Source, record string) error {
	if wait := placerFirst - r.doubt(namespace.Key); wait > 0 {
		return retry.Later(wait)
	}
	if wait := r.restores.Take(namespace.Key); wait > 0 {
		return retry.Later(wait)
	}
	klog.FromContext(ctx).V(2).Info("Restoring a placement", "object", namespace.Key.String())
	_, err := namespace.Patch(ctx, kube.Map{"metadata": kube.Map{
		"resourceVersion": namespace.ResourceVersion, "annotations": kube.Map{r.placements.annotation: record},
	}})
	return err
}

func (r *recorder) report(key kube.Key) error {
	if wait := retry.MaxDelay - r.doubt(key); wait > 0 {
		return retry.Later(wait)
	}
	r.config.Board.Set(doubtID(key), health.Issue{
		Condition: workload.ConditionSyncing, Reason: "PlacementUnknown", Topic: "placements",
		Message: fmt.Sprintf("the annotation %s of %s is not the placer's decision, so its copies are left as they are. "+
			"The placer writes it again: make sure that every syncer of the location runs, and is of this release or later",
			r.placements.annotation, key),
	})
	return nil
}

// doubt returns how long the namespace's placement has been in doubt.
func (r *recorder) doubt(key kube.Key) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.doubted[key]; !ok {
		r.doubted[key] = time.Now()
	}
	return time.Since(r.doubted[key])
}

func (r *recorder) believe(key kube.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.doubted[key]; ok {
		delete(r.doubted, key)
		r.config.Board.Resolve(doubtID(key))
	}
}

func doubtID(key kube.Key) string { return "placement of " + key.String() }
