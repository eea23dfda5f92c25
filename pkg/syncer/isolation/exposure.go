package isolation

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// Traffic for a NodePort or a LoadBalancer arrives from any address, often a node's. The
// namespace's policy cannot tell that from another tenant, so each such Service has its own.

const (
	// exposurePrefix and a Service's name are the name of its policy.
	exposurePrefix = "kcp-exposed-"
	labelExposure  = "workload.kcp.io/exposure"
)

// exposureSpec admits anybody, or its source ranges, to a Service's own ports on its own pods. It is nil for one that is not exposed.
func exposureSpec(service *kube.Object) kube.Map {
	if service == nil {
		return nil
	}
	spec := kube.Field[corev1.ServiceSpec](service, "spec")
	exposed := spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer || len(spec.ExternalIPs) > 0
	// To a policy, no selector means every pod and no ports every port.
	if !exposed || len(spec.Selector) == 0 || len(spec.Ports) == 0 {
		return nil
	}
	var rule networkingv1.NetworkPolicyIngressRule
	for _, port := range spec.Ports {
		rule.Ports = append(rule.Ports, networkingv1.NetworkPolicyPort{Protocol: &port.Protocol, Port: &port.TargetPort})
	}
	// The tenant's own restriction must not be open to the neighbours. The cluster has validated it.
	for _, source := range spec.LoadBalancerSourceRanges {
		rule.From = append(rule.From, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: strings.TrimSpace(source)}})
	}
	return toMap(&networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: spec.Selector},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: []networkingv1.NetworkPolicyIngressRule{rule},
	})
}

// watchExposures queues a Service whenever it, its policy or its namespace changes.
func (c *Controller) watchExposures() {
	cluster := c.config.Cluster
	c.exposures = &isolating{resource: kube.NetworkPolicies, changeable: true}
	c.exposures.cache = cluster.NewRelated(downstream.RelatedConfig{
		Resource: kube.NetworkPolicies, Selector: kube.Selector{Labels: labelExposure},
		Changed: func(event downstream.Event) {
			if name, ours := strings.CutPrefix(event.Key.Name, exposurePrefix); ours {
				c.queue.Add(event.Key.Sibling(kube.Services, name), event.Priority())
			}
		},
	})
	cluster.Subscribe(func(event downstream.Event) {
		switch {
		case event.Key.Resource == kube.Services && (exposureSpec(event.Old) != nil || exposureSpec(event.New) != nil):
			c.queue.Add(event.Key, event.Priority())
		case event.Key.Resource == kube.Namespaces && event.Old != nil && event.New != nil &&
			event.Old.Annotations[workload.AnnotationIsolated] != event.New.Annotations[workload.AnnotationIsolated]:
			for key := range cluster.Copies(kube.Services, event.New.Name) {
				c.queue.Add(key, event.Priority())
			}
		}
	})
}

// expose gives one Service its policy, or takes it away.
func (c *Controller) expose(ctx context.Context, key kube.Key) error {
	namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Namespace)
	if namespace == nil || namespace.DeletionTimestamp != nil {
		c.report(key, nil)
		return nil
	}
	service, err := c.config.Cluster.Copy(key)
	if err != nil || !c.exposures.cache.Synced() {
		return retry.Later(time.Second) // Neither cache can tell yet.
	}
	// Where no other policy selects the pods, this one would close their other ports.
	var wanted kube.Map
	if c.config.Settings.exposes() && namespace.Flag(workload.AnnotationIsolated) {
		wanted = exposureSpec(service)
	}
	meta := metav1.ObjectMeta{Name: exposurePrefix + key.Name, Labels: map[string]string{labelExposure: "true"}}
	var writes []func(context.Context) error
	if write := c.plan(c.exposures, namespace, key.NamespaceKey(), meta, wanted); write != nil {
		writes = append(writes, write)
	}
	return c.write(ctx, key, writes)
}
