package shares

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// annotationRaised changes on a workload to have its controller try again at once. That would otherwise wait up to 17 minutes.
const annotationRaised = "workload.kcp.io/quota-raised"

// podMakers are the kinds whose controllers make pods.
var podMakers = []schema.GroupResource{kube.ReplicaSets, kube.StatefulSets, kube.DaemonSets, kube.Jobs, kube.Controllers}

// lacksPods may also be true for a workload that waits for something other than quota, which costs one turn.
func lacksPods(resource schema.GroupResource, object *kube.Object) bool {
	spec := kube.Field[struct {
		Replicas    int32 `json:"replicas"`
		Parallelism int32 `json:"parallelism"`
	}](object, "spec")
	status := kube.Field[struct {
		Replicas  int32 `json:"replicas"`
		Active    int32 `json:"active"`
		Desired   int32 `json:"desiredNumberScheduled"`
		Scheduled int32 `json:"currentNumberScheduled"`
	}](object, "status")
	return object.DeletionTimestamp == nil && !translate.Finished(resource, object) &&
		(status.Replicas < spec.Replicas || status.Active < spec.Parallelism || status.Scheduled < status.Desired)
}

// shortWorkloads returns those that lack pods, by namespace.
func (c *Controller) shortWorkloads(cluster string, shares []share) map[string][]downstream.Member {
	short := map[string][]downstream.Member{}
	for _, s := range shares {
		for _, resource := range podMakers {
			for key, object := range c.config.Children.WithCopies(kube.Key{Resource: resource, Cluster: cluster, Namespace: s.namespace}) {
				if lacksPods(resource, object) {
					short[s.namespace] = append(short[s.namespace], downstream.Member{Object: object, Key: key})
				}
			}
		}
	}
	return short
}

// wake has the short workloads of these namespaces try again.
func (c *Controller) wake(ctx context.Context, short map[string][]downstream.Member, namespaces sets.Set[string]) (err error) {
	patch := kube.Map{"metadata": kube.Map{"annotations": kube.Map{annotationRaised: time.Now().UTC().Format(time.RFC3339Nano)}}}
	for namespace := range namespaces {
		for _, w := range short[namespace] {
			err = cmp.Or(err, c.config.Cluster.Do(ctx, resourcemapper.Request{Operation: "write", Key: w.Key}, func(client kube.Client, ref kube.Ref) error {
				_, err := kube.Patch[struct{}](ctx, client, ref, kube.Pinned(patch, w.UID))
				return err
			}))
		}
	}
	return err
}

// leaving returns what the namespaces that are being deleted still use. Their pods can take any time to stop.
func (c *Controller) leaving(cluster string) corev1.ResourceList {
	used := corev1.ResourceList{}
	for name := range c.config.Cluster.NamespacesOf(cluster) {
		namespace := c.config.Cluster.NamespaceObject(cluster, name)
		if namespace == nil || namespace.DeletionTimestamp == nil {
			continue
		}
		if object := c.cache.Get("", namespace.Name, quota.Name); object != nil {
			quota.Add(used, shareOf(name, object).used)
			continue
		}
		// Before Kubernetes 1.33 the share goes before the pods do.
		for _, pod := range c.config.Children.WithCopies(kube.Key{Resource: kube.Pods, Cluster: cluster, Namespace: name}) {
			requests := quota.Requests(kube.Field[corev1.PodSpec](pod, "spec"))
			quota.Add(used, corev1.ResourceList{
				corev1.ResourcePods: *requests.Pods(), corev1.ResourceRequestsCPU: *requests.Cpu(), corev1.ResourceRequestsMemory: *requests.Memory(),
			})
		}
	}
	return used
}
