// Package leftovers removes the sources that have outlived their namespace. A
// kcp that is restarted while it deletes a namespace can leave them behind. It
// then refuses every change to them, so no finalizer comes off, and their
// workspace can never be deleted.
//
// The way out is to make the namespace again and to delete it, which has kcp
// finish the job. One syncer of the location does that, under its lease.
package leftovers

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/scan"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	// scanInterval is how often the caches are searched. A namespace must be missing in two scans in a row.
	scanInterval = 5 * time.Second
	workers      = 2
)

// Config describes the controller.
type Config struct {
	Sources *upstream.Sources
	Board   *health.Board
	// Outlived reports whether the caches lack a source's namespace, although they would show it.
	Outlived func(upstream.Source) bool
}

type controller struct {
	Config
	queue *retry.Queue

	mu       sync.Mutex
	failures map[kube.Key]error
}

// Run removes leftovers until ctx ends.
func Run(ctx context.Context, config Config) {
	c := &controller{Config: config, queue: retry.NewQueue("leftovers"), failures: map[kube.Key]error{}}
	issues := config.Board.Group("leftovers of")
	defer issues.Drop()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { c.queue.Run(ctx, workers, c.reconcile) })
	var before map[kube.Key]bool
	scan.Every(ctx, scanInterval, func() int {
		sources := c.Sources.All("", "")
		found := c.find(sources)
		for key := range found {
			if before[key] && !c.queue.Waiting(key) {
				c.queue.Add(key, retry.Backlog)
			}
		}
		issues.Replace(c.issues(found))
		before = found
		return len(sources)
	})
}

// find returns the namespaces that are missing, and those that a crash left made but not deleted.
func (c *controller) find(sources []upstream.Source) map[kube.Key]bool {
	found := map[kube.Key]bool{}
	for _, source := range sources {
		if c.Outlived(source) {
			found[source.Key.Home()] = true
		}
	}
	for _, namespace := range c.Sources.List(kube.Namespaces, "", "") {
		if Marked(namespace.Object) && namespace.DeletionTimestamp == nil {
			found[namespace.Key] = true
		}
	}
	return found
}

func (c *controller) issues(found map[kube.Key]bool) map[string]health.Issue {
	c.mu.Lock()
	defer c.mu.Unlock()
	issues := map[string]health.Issue{}
	for key, err := range c.failures {
		if !found[key] {
			delete(c.failures, key)
		} else if retry.Classify(err) == retry.Rejected {
			issues[key.String()] = health.Issue{
				Condition: workload.ConditionSyncing, Reason: "NamespaceGone", Topic: "leftovers",
				Message: fmt.Sprintf("objects have outlived %s, and go when it is created and deleted again. kcp does not let the syncer do that: %v",
					key, err),
			}
		}
	}
	return issues
}

// mark names the namespace, so that it means nothing when it is copied to another.
func mark(cluster, namespace string) string { return cluster + "/" + namespace }

// Marked reports whether a namespace was made only to be deleted.
func Marked(namespace *kube.Object) bool {
	return namespace.Annotations[workload.AnnotationLeftovers] == mark(namespace.Cluster, namespace.Name)
}

func (c *controller) reconcile(ctx context.Context, key kube.Key) (err error) {
	namespace, exists := c.Sources.Get(key)
	if !exists {
		namespace, err = c.remake(ctx, key)
	}
	if err == nil && namespace.Object != nil && Marked(namespace.Object) && namespace.DeletionTimestamp == nil {
		err = c.finish(ctx, namespace)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures[key] = err
	return err
}

// remake returns no namespace if none is needed. That kcp lets us make it proves that it was gone.
func (c *controller) remake(ctx context.Context, key kube.Key) (upstream.Source, error) {
	sources := c.Sources.All(key.Cluster, key.Name)
	i := slices.IndexFunc(sources, c.Outlived)
	if i < 0 {
		return upstream.Source{}, nil
	}
	leftover, err := sources[i].Reread(ctx)
	if err != nil {
		return upstream.Source{}, err
	}
	namespace, err := leftover.Shard.Create(ctx, key, kube.Map{"apiVersion": "v1", "kind": "Namespace", "metadata": metav1.ObjectMeta{
		Name: key.Name, Annotations: map[string]string{workload.AnnotationLeftovers: mark(key.Cluster, key.Name)},
	}})
	if retry.Classify(err) == retry.Conflict {
		leftover.Shard.Relist(kube.Namespaces)
	}
	return namespace, err
}

// finish deletes the namespace, unless its tenant has begun to use it. Then it only loses its mark.
func (c *controller) finish(ctx context.Context, namespace upstream.Source) error {
	if !c.Sources.Current(namespace.Shard) {
		return retry.Later(scanInterval)
	}
	if !holdsOnlyLeftovers(namespace.Object, c.Sources.All(namespace.Key.Cluster, namespace.Name)) {
		_, err := namespace.Patch(ctx, kube.Map{"metadata": kube.Map{"annotations": kube.Map{workload.AnnotationLeftovers: nil}}})
		return err
	}
	klog.FromContext(ctx).Info("Deleting a namespace again, with the objects that outlived it", "object", namespace.Key.String())
	return namespace.Delete(ctx)
}

// holdsOnlyLeftovers goes by age: nothing that was made in a namespace can be older than it.
func holdsOnlyLeftovers(namespace *kube.Object, sources []upstream.Source) bool {
	return !slices.ContainsFunc(sources, func(source upstream.Source) bool {
		return !source.CreationTimestamp.Before(&namespace.CreationTimestamp) && !madeByKCP(source)
	})
}

// madeByKCP is true for what kcp puts in every new namespace.
func madeByKCP(source upstream.Source) bool {
	return source.Key.Resource == kube.ConfigMaps && source.Name == "kube-root-ca.crt" ||
		source.Key.Resource == kube.ServiceAccounts && source.Name == "default" ||
		source.Key.Resource == kube.Secrets && source.Annotations[corev1.ServiceAccountNameKey] == "default"
}
