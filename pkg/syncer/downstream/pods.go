package downstream

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Resize gives this very pod's containers the resources that a pod spec has for them.
func (c *Cluster) Resize(ctx context.Context, pod Member, spec kube.Map) error {
	return c.patchPod(ctx, pod, "resize", "resize", kube.Map{"spec": spec})
}

// SetGates sets conditions of this very pod.
func (c *Cluster) SetGates(ctx context.Context, pod Member, gates []corev1.PodCondition) error {
	return c.patchPod(ctx, pod, "update the status of", "status", kube.Map{"status": kube.Map{"conditions": gates}})
}

func (c *Cluster) patchPod(ctx context.Context, pod Member, operation, subresource string, patch kube.Map) error {
	return c.Do(ctx, resourcemapper.Request{Operation: operation, Key: pod.Key}, func(client kube.Client, ref kube.Ref) error {
		ref.Subresource = subresource
		return kube.PatchStrategically(ctx, client, ref, false, kube.Pinned(patch, pod.UID))
	})
}

// AllPods returns the cluster's pods. Of those that are no children, only the node and the requests are known.
func (c *Children) AllPods() (pods []*kube.Object) {
	for _, copied := range c.cluster.Copies(kube.Pods, "") {
		pods = append(pods, copied)
	}
	if feed := c.feeds[kube.Pods]; feed != nil {
		pods = append(pods, feed.List("", "")...)
	}
	return pods
}

// requestsOnly returns a pod spec that asks as much of the same node.
func requestsOnly(pod *kube.Object) json.RawMessage {
	spec := kube.Field[corev1.PodSpec](pod, "spec")
	short, _ := json.Marshal(corev1.PodSpec{NodeName: spec.NodeName, Overhead: quota.Requests(spec)}) // It is of an API type.
	return short
}

// keepRequests trims a pod that is no tenant's, and reports false if it takes no room.
func keepRequests(pod *kube.Object) bool {
	finished, spec := translate.Finished(kube.Pods, pod), requestsOnly(pod)
	pod.KeepOnly()
	pod.SetField("spec", spec)
	pod.ObjectMeta = metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}
	return !finished
}

// WithCopies returns the children and the copies of a key's kind, in its namespace.
func (c *Children) WithCopies(key kube.Key) map[kube.Key]*kube.Object {
	all := c.cluster.Copies(key.Resource, c.cluster.Namespace(key.Cluster, key.Namespace))
	for _, child := range c.In(key) {
		if object := c.Get(child); object != nil {
			all[child] = object
		}
	}
	return all
}
