package isolation

import (
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// watchNetwork queues a namespace when anything changes, other than its policies, that those depend on.
func (c *Controller) watchNetwork() {
	cluster := c.config.Cluster
	isExposed := func(service *kube.Object) bool {
		return service != nil && exposed(kube.Field[corev1.ServiceSpec](service, "spec"))
	}
	cluster.Subscribe(func(event downstream.Event) {
		key := event.Key
		if key.Resource == kube.Services && (isExposed(event.Old) || isExposed(event.New)) ||
			translate.RunsPods(key.Resource) && event.New != nil && len(c.guards(event.New.Namespace)) > 0 {
			c.queue.Add(key.NamespaceKey(), event.Priority())
		}
	})
	cluster.OnAPI(func(resource schema.GroupResource) {
		if resource == kube.Services {
			for _, key := range cluster.NamespaceKeys() {
				c.queue.Add(key, retry.Backlog)
			}
		}
	})
}

// guards returns the copies of a tenant's policies that decide on ingress. Those that the cluster's operator adds are none of ours.
func (c *Controller) guards(namespace string) []*kube.Object {
	return byName(slices.DeleteFunc(c.policies.cache.List("", namespace), func(policy *kube.Object) bool {
		return translate.StampOf(policy).UID == "" || !netpolicy.GuardsIngress(policySpecOf(policy))
	}))
}

func byName(objects []*kube.Object) []*kube.Object {
	return slices.SortedFunc(slices.Values(objects), func(a, b *kube.Object) int { return strings.Compare(a.Name, b.Name) })
}

// planPolicies makes the new ones before it narrows or removes the old, so that no connection is cut which both allow.
// It is unsure if they depend on the ports of workloads that have yet to be listed.
func (c *Controller) planPolicies(key kube.Key, namespace *kube.Object) (writes []write, unsure bool) {
	k, cluster := c.policies, c.config.Cluster
	n := network{tenantID: c.config.Identity.TenantID(key.Cluster), ports: sync.OnceValue(func() []corev1.ContainerPort {
		unsure = c.config.Templates.Loading(key)
		return c.config.Templates.Ports(key)
	})}
	var base kube.Map
	var extra map[string]kube.Map
	isolated := namespace.Flag(workload.AnnotationIsolated)
	// Asked first, or a cache that loads meanwhile would vouch for a list of Services that lacks them.
	_, servicesErr := cluster.Copy(kube.Key{Resource: kube.Services})
	// Without the right to take them away again there are no extra ones.
	if isolated && k.changeable {
		n.guards, n.services = c.guards(namespace.Name), byName(slices.Collect(maps.Values(cluster.Copies(kube.Services, namespace.Name))))
		extra = c.config.Settings.extraPolicies(n)
	}
	if isolated {
		base = c.config.Settings.basePolicy(n)
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		writes = append(writes, c.plan(k, namespace, key, metav1.ObjectMeta{Name: name, Labels: map[string]string{labelExtra: "true"}}, extra[name])...)
	}
	writes = append(writes, c.plan(k, namespace, key, metav1.ObjectMeta{Name: objectName}, base)...)
	for _, old := range k.cache.List("", namespace.Name) {
		undecided := isolated && servicesErr != nil && strings.HasPrefix(old.Name, workload.ExposedPolicyPrefix)
		if old.Labels[labelExtra] != "" && extra[old.Name] == nil && !undecided {
			writes = append(writes, c.plan(k, namespace, key, old.ObjectMeta, nil)...)
		}
	}
	return writes, unsure
}
