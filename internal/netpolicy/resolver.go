package netpolicy

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Resolver is the pod that stands in for a cluster's DNS, and for kubernetes.default.svc.
type Resolver struct {
	Namespace        string
	Labels           map[string]string
	DNSPort, APIPort int32
}

// standIn is a port at which a tenant expects what the resolver serves.
type standIn struct {
	protocol corev1.Protocol
	numbers  []int32
	name     string
	api      bool
}

var standIns = []standIn{
	{protocol: corev1.ProtocolUDP, numbers: []int32{53}, name: "dns"},
	{protocol: corev1.ProtocolTCP, numbers: []int32{53}, name: "dns-tcp"},
	{protocol: corev1.ProtocolTCP, numbers: []int32{443, 6443}, api: true},
}

// resolverRules allow of each resolver what a rule allows of the cluster's DNS and API server.
func (s Scope) resolverRules(rule networkingv1.NetworkPolicyEgressRule) (rules []networkingv1.NetworkPolicyEgressRule) {
	for _, resolver := range s.Resolvers {
		rules = append(rules, s.resolverRule(resolver, rule)...)
	}
	return rules
}

// resolverRule returns at most one.
func (s Scope) resolverRule(resolver Resolver, rule networkingv1.NetworkPolicyEgressRule) []networkingv1.NetworkPolicyEgressRule {
	if len(rule.To)+len(rule.Ports) == 0 {
		return nil
	}
	anywhere := len(rule.To) == 0 || slices.ContainsFunc(rule.To, isEverywhere)
	var ports []networkingv1.NetworkPolicyPort
	for _, in := range standIns {
		if (anywhere || !in.api && slices.ContainsFunc(rule.To, s.meansClusterDNS)) && in.allowedBy(rule.Ports) {
			port := resolver.DNSPort
			if in.api {
				port = resolver.APIPort
			}
			ports = append(ports, networkingv1.NetworkPolicyPort{Protocol: new(in.protocol), Port: new(intstr.FromInt32(port))})
		}
	}
	if len(ports) == 0 {
		return nil
	}
	return []networkingv1.NetworkPolicyEgressRule{{Ports: ports, To: []peer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: resolver.Namespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: resolver.Labels},
	}}}}
}

func (in standIn) allowedBy(ports []networkingv1.NetworkPolicyPort) bool {
	return Allows(ports, in.protocol, in.numbers, []string{in.name})
}

func (s Scope) meansClusterDNS(p peer) bool {
	system := labels.Set{corev1.LabelMetadataName: metav1.NamespaceSystem}
	for _, namespace := range s.Namespaces {
		if namespace.Name == metav1.NamespaceSystem {
			system = labels.Merge(namespace.Labels, system)
		}
	}
	return Matches(p.NamespaceSelector, system) && Matches(cmp.Or(p.PodSelector, &metav1.LabelSelector{}), labels.Set{"k8s-app": "kube-dns"})
}

// Allows reports whether a rule's ports include one that goes by any of these numbers and names.
func Allows(ports []networkingv1.NetworkPolicyPort, protocol corev1.Protocol, numbers []int32, names []string) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(p networkingv1.NetworkPolicyPort) bool {
		switch {
		case *cmp.Or(p.Protocol, new(corev1.ProtocolTCP)) != protocol:
			return false
		case p.Port == nil:
			return true
		case p.Port.Type == intstr.String:
			return slices.Contains(names, p.Port.StrVal)
		}
		return slices.ContainsFunc(numbers, func(n int32) bool { return p.Port.IntVal <= n && n <= *cmp.Or(p.EndPort, &p.Port.IntVal) })
	})
}
