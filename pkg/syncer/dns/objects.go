package dns

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// annotationAddress, on the ConfigMap, outlives a Service that is deleted while the syncer is down.
	annotationAddress = "workload.kcp.io/dns-address"
	// annotationAPI, on the ConfigMap, is an apiproxy.Destination. As a flag it would stop a resolver of an older image.
	annotationAPI = "workload.kcp.io/api-proxy"
	// labelResolver and annotationPort, on the ConfigMap and the policy, name the shared resolver and the workspace's port there.
	labelResolver, annotationPort = "workload.kcp.io/resolver", "workload.kcp.io/dns-port"
	// portPolicySuffix tells the policy of that port from the one of a workspace's own pod. During a handover both exist.
	portPolicySuffix = "-port"
)

// resolverName is the stock name, unless the target's name makes that too long
// for a Service. Its two hashes identify target and workspace even so.
func resolverName(target workload.Identity, cluster string) string {
	name := target.DNSID(cluster)
	if len(validation.IsDNS1035Label(name)) > 0 {
		return "kcp-dns" + name[len("kcp-dns-"+target.Name):]
	}
	return name
}

// sharedName ends in the target's hash, since several targets may run in one namespace.
func sharedName(target workload.Identity) string {
	return "kcp-resolver" + target.DNSRoleID()[len("kcp-dns-"+target.Name):]
}

// blueprint builds the objects of one workspace, or those of the shared resolver. They all have its name.
type blueprint struct {
	name, namespace string
	image           string
	// shared is the name of the target's shared resolver, and port the workspace's there, if it has one.
	shared string
	port   int32
	// ownPod is true while the Service leads to a pod of the workspace's own.
	ownPod     bool
	tenantID   string
	namespaces map[string]string
	// address is the Service's last known ClusterIP, if any.
	address string
	// api is the value of annotationAPI, if any.
	api string
	// admitted are address ranges.
	admitted []string
}

func appLabels(name string) map[string]string { return map[string]string{"app": name} }

func (b blueprint) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: b.name, Namespace: b.namespace, Labels: appLabels(b.name)}
}

// portMeta also records the workspace's port.
func (b blueprint) portMeta() metav1.ObjectMeta {
	meta := b.meta()
	if b.port != 0 {
		meta.Labels[labelResolver], meta.Annotations = b.shared, map[string]string{annotationPort: strconv.Itoa(int(b.port))}
	}
	return meta
}

func (b blueprint) ownResolver() netpolicy.Resolver {
	return netpolicy.Resolver{Namespace: b.namespace, Labels: appLabels(b.name), DNSPort: resolverPort, APIPort: apiPort}
}

func (b blueprint) sharedResolver() netpolicy.Resolver {
	return netpolicy.Resolver{Namespace: b.namespace, Labels: appLabels(b.shared), DNSPort: b.port, APIPort: b.port + 1}
}

func (b blueprint) service() *corev1.Service {
	to := b.sharedResolver()
	if b.ownPod {
		to = b.ownResolver()
	}
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: b.meta(),
		Spec: corev1.ServiceSpec{
			ClusterIP: b.address,
			Selector:  to.Labels,
			Ports: []corev1.ServicePort{
				{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, TargetPort: intstr.FromInt32(to.DNSPort)},
				{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, Port: 53, TargetPort: intstr.FromInt32(to.DNSPort)},
				{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(to.APIPort)},
			},
		},
	}
}

func (b blueprint) configMap() *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: b.portMeta(), Data: b.namespaces}
	for key, value := range map[string]string{annotationAddress: b.address, annotationAPI: b.api} {
		if value != "" {
			metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, key, value)
		}
	}
	return configMap
}

// podPolicy admits a workspace to its own pod, and no tenant to the shared ones: each port there has its portPolicy.
func (b blueprint) podPolicy() *networkingv1.NetworkPolicy {
	policy := b.policy(b.meta(), b.ownResolver())
	if b.name == b.shared {
		// A merge patch could not repair a policy without any rule. These ports are no workspace's.
		policy.Spec.Ingress[0].From = []networkingv1.NetworkPolicyPeer{{PodSelector: &policy.Spec.PodSelector}}
	}
	return policy
}

func (b blueprint) portPolicy() *networkingv1.NetworkPolicy {
	meta := b.portMeta()
	meta.Name += portPolicySuffix
	return b.policy(meta, b.sharedResolver())
}

// policy admits no other workspace's pods. It leaves egress open:
// the stock RBAC cannot update a policy when the API server's addresses change.
func (b blueprint) policy(meta metav1.ObjectMeta, to netpolicy.Resolver) *networkingv1.NetworkPolicy {
	peers := []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: b.tenantID}},
	}}
	for _, cidr := range b.admitted {
		peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: cidr}})
	}
	port := func(protocol corev1.Protocol, number int32) networkingv1.NetworkPolicyPort {
		return networkingv1.NetworkPolicyPort{Protocol: &protocol, Port: new(intstr.FromInt32(number))}
	}
	return &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: meta,
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: to.Labels},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{From: peers, Ports: []networkingv1.NetworkPolicyPort{
				port(corev1.ProtocolUDP, to.DNSPort), port(corev1.ProtocolTCP, to.DNSPort), port(corev1.ProtocolTCP, to.APIPort),
			}}},
		},
	}
}
