package isolation

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Policies only ever add to each other, so ours must not select a pod that a tenant's policy guards. Where
// there is one, kcp-isolation selects every pod and admits nobody, and policies kcp-open-N admit to the other pods.
//
// Traffic for a NodePort or a LoadBalancer arrives from any address, often a node's. No
// policy can tell that from another tenant, so each such Service has its own, kcp-exposed-NAME.

// labelExtra marks those two sorts.
const labelExtra = "workload.kcp.io/exposure"

// network is what a namespace's policies depend on.
type network struct {
	tenantID string
	// guards are the tenant's policies that decide on ingress, and services their Services, both by name.
	guards, services []*kube.Object
	// ports returns the ports of the namespace's containers.
	ports func() []corev1.ContainerPort
}

// basePolicy guards only the way in. That is enough to keep workspaces apart,
// and leaves DNS, kcp and the internet in reach wherever they are.
func (s Settings) basePolicy(n network) kube.Map {
	switch {
	case !s.policy:
		return nil
	case len(n.guards) > 0:
		return ingressPolicy(metav1.LabelSelector{})
	}
	return ingressPolicy(metav1.LabelSelector{}, networkingv1.NetworkPolicyIngressRule{From: s.Admitted().Peers(n.tenantID)})
}

// extraPolicies returns the specs of the others, by name.
func (s Settings) extraPolicies(n network) map[string]kube.Map {
	policies := map[string]kube.Map{}
	if s.policy && len(n.guards) > 0 {
		for i, pods := range n.unguarded(metav1.LabelSelector{}) {
			policies[fmt.Sprint(workload.OpenPolicyPrefix, i+1)] = ingressPolicy(pods, networkingv1.NetworkPolicyIngressRule{From: s.Admitted().Peers(n.tenantID)})
		}
	}
	if !s.exposes() {
		return policies
	}
	for _, service := range n.services {
		for i, spec := range n.exposures(kube.Field[corev1.ServiceSpec](service, "spec")) {
			// No Service has a dot in its name.
			policies[strings.TrimSuffix(fmt.Sprint(workload.ExposedPolicyPrefix, service.Name, ".", i+1), ".1")] = spec
		}
	}
	return policies
}

func ingressPolicy(pods metav1.LabelSelector, rules ...networkingv1.NetworkPolicyIngressRule) kube.Map {
	return toMap(&networkingv1.NetworkPolicySpec{PodSelector: pods, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: rules})
}

func policySpecOf(policy *kube.Object) networkingv1.NetworkPolicySpec {
	return kube.Field[networkingv1.NetworkPolicySpec](policy, "spec")
}

// unguarded leaves some pods closed if that would take too many policies. Package spec refuses the policy that would cause it.
func (n network) unguarded(pods metav1.LabelSelector) []metav1.LabelSelector {
	var guarded []metav1.LabelSelector
	for _, guard := range n.guards {
		guarded = append(guarded, policySpecOf(guard).PodSelector)
	}
	left, _ := netpolicy.Without(pods, guarded)
	return left
}

// exposed is false without a selector or ports, which to a policy would mean every pod and every port.
func exposed(spec corev1.ServiceSpec) bool {
	return (spec.Type == corev1.ServiceTypeNodePort || spec.Type == corev1.ServiceTypeLoadBalancer || len(spec.ExternalIPs) > 0) &&
		len(spec.Selector) > 0 && len(spec.Ports) > 0
}

// exposures admit anybody, or its source ranges, to a Service's own ports on its own pods, as far as the tenant's policies do.
func (n network) exposures(service corev1.ServiceSpec) (policies []kube.Map) {
	if !exposed(service) {
		return nil
	}
	pods := metav1.LabelSelector{MatchLabels: service.Selector}
	for _, unguarded := range n.unguarded(pods) {
		policies = append(policies, ingressPolicy(unguarded, n.exposureRules(service, netpolicy.Opening{})...))
	}
	for _, guard := range n.guards {
		var openings []netpolicy.Opening
		_ = json.Unmarshal([]byte(guard.Annotations[workload.AnnotationOutside]), &openings) // Without it there are none.
		both, rules := netpolicy.And(pods, policySpecOf(guard).PodSelector), n.exposureRules(service, openings...)
		if len(rules) > 0 && netpolicy.Satisfiable(both) {
			policies = append(policies, ingressPolicy(both, rules...))
		}
	}
	return policies
}

func (n network) exposureRules(service corev1.ServiceSpec, openings ...netpolicy.Opening) (rules []networkingv1.NetworkPolicyIngressRule) {
	// The tenant's own restriction must not be open to the neighbours.
	var ranges []networkingv1.IPBlock
	for _, source := range service.LoadBalancerSourceRanges {
		ranges = append(ranges, networkingv1.IPBlock{CIDR: strings.TrimSpace(source)})
	}
	for _, opening := range openings {
		var rule networkingv1.NetworkPolicyIngressRule
		for _, port := range service.Ports {
			if len(opening.Ports) == 0 || n.allows(opening.Ports, port) {
				rule.Ports = append(rule.Ports, networkingv1.NetworkPolicyPort{Protocol: &port.Protocol, Port: &port.TargetPort})
			}
		}
		sources, limited := slices.Concat(ranges, opening.From), len(ranges) > 0 && len(opening.From) > 0
		if limited {
			sources, _ = netpolicy.Overlap(ranges, opening.From) // Nothing is opened for ranges that cannot be read.
		}
		for _, source := range sources {
			rule.From = append(rule.From, networkingv1.NetworkPolicyPeer{IPBlock: &source})
		}
		if len(rule.Ports) > 0 && (len(sources) > 0 || !limited) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// allows takes into account that a Service may name a port which a policy numbers, or the other way round.
func (n network) allows(allowed []networkingv1.NetworkPolicyPort, port corev1.ServicePort) bool {
	numbers, names := []int32{port.TargetPort.IntVal}, []string{port.TargetPort.StrVal}
	for _, known := range n.ports() {
		if intstr.FromString(known.Name) == port.TargetPort || intstr.FromInt32(known.ContainerPort) == port.TargetPort {
			numbers, names = append(numbers, known.ContainerPort), append(names, known.Name)
		}
	}
	return netpolicy.Allows(allowed, port.Protocol, numbers, names)
}
