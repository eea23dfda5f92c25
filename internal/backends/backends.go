// Package backends finds the address at which a tenant's pod or Service is called.
// It goes by the cluster's own pods, and never by an external name or by Endpoints, which could lead anywhere.
package backends

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Finder reads only caches.
type Finder struct {
	Sources  *upstream.Sources
	Cluster  *downstream.Cluster
	Children *downstream.Children
}

// Backend is a port of a running pod.
type Backend struct {
	Address string
	pod     *kube.Object
}

// Confirm asks the cluster whether the pod still runs. By a stale cache, its address may be another tenant's.
func (b Backend) Confirm(ctx context.Context, cluster kube.Client) error {
	live, err := kube.Get[corev1.Pod](ctx, cluster, kube.Ref{Resource: kube.Pods.WithVersion("v1"), Namespace: b.pod.Namespace, Name: b.pod.Name})
	if host, _, _ := net.SplitHostPort(b.Address); err != nil || live.UID != b.pod.UID || live.Status.Phase != corev1.PodRunning || live.Status.PodIP != host {
		return fmt.Errorf("the cluster does not confirm that pod %q is running", b.pod.Name)
	}
	return nil
}

// Service returns a ready pod that a Service selects. port is a name, a number, or empty for the port without a name.
func (f Finder) Service(key kube.Key, port string) (Backend, error) {
	service, _ := f.Cluster.Copy(key)
	if service == nil {
		return Backend{}, fmt.Errorf("service %q not found in namespace %q", key.Name, key.Namespace)
	}
	spec := kube.Field[corev1.ServiceSpec](service, "spec")
	i := slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Name == port || strconv.Itoa(int(p.Port)) == port })
	if i < 0 || len(spec.Selector) == 0 {
		return Backend{}, fmt.Errorf("service %q needs a selector, and the port %q", key.Name, port)
	}
	var all []Backend
	for podKey, pod := range f.Children.WithCopies(key.Sibling(kube.Pods, "")) {
		if labels.SelectorFromSet(spec.Selector).Matches(labels.Set(pod.Labels)) && (spec.PublishNotReadyAddresses || ready(pod)) {
			if backend, err := f.backend(podKey, pod, spec.Ports[i].TargetPort); err == nil {
				all = append(all, backend)
			}
		}
	}
	if len(all) == 0 {
		return Backend{}, fmt.Errorf("no endpoints available for service %q", key.Name)
	}
	return all[rand.IntN(len(all))], nil
}

// Pod takes a pod of the cluster. Without a port it uses the first, or else 80.
func (f Finder) Pod(key kube.Key, pod *kube.Object, port string) (Backend, error) {
	if port != "" {
		return f.backend(key, pod, intstr.Parse(port))
	}
	first := append(f.ports(key, pod), corev1.ContainerPort{ContainerPort: 80})[0]
	return f.backend(key, pod, intstr.FromInt32(first.ContainerPort))
}

func (f Finder) backend(key kube.Key, pod *kube.Object, port intstr.IntOrString) (Backend, error) {
	status := kube.Field[corev1.PodStatus](pod, "status")
	if status.PodIP == "" || status.Phase != corev1.PodRunning {
		return Backend{}, fmt.Errorf("pod %q is not running", key.Name)
	}
	if port.Type == intstr.String {
		ports := f.ports(key, pod)
		i := slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal })
		if i < 0 {
			return Backend{}, fmt.Errorf("pod %q has no port named %q", key.Name, port.StrVal)
		}
		port = intstr.FromInt32(ports[i].ContainerPort)
	}
	return Backend{Address: net.JoinHostPort(status.PodIP, port.String()), pod: pod}, nil
}

func (f Finder) ports(key kube.Key, pod *kube.Object) []corev1.ContainerPort {
	if source, found := f.Sources.Get(key); found && translate.StampOf(pod).UID == source.UID {
		pod = source.Object // A copy is cached without its containers.
	}
	return translate.TemplateOf(kube.Pods, pod).Ports()
}

func ready(pod *kube.Object) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(kube.Field[corev1.PodStatus](pod, "status").Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
