package dns

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// annotationAddress, on the ConfigMap, outlives a Service that is deleted while the syncer is down.
	annotationAddress = "workload.kcp.io/dns-address"
	// annotationAPI, on the ConfigMap, is an apiproxy.Destination. As a flag it would stop a resolver of an older image.
	annotationAPI = "workload.kcp.io/api-proxy"
	// annotationTemplate, on the Deployment, is a hash of the pod template that was last written.
	annotationTemplate = "workload.kcp.io/dns-template"
	nonRootUser        = 65532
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

// blueprint builds the objects of one resolver, which all have its name.
type blueprint struct {
	name, namespace string
	image           string
	tenantID        string
	namespaces      map[string]string
	// address is the Service's last known ClusterIP, if any.
	address string
	// api is the value of annotationAPI, if any.
	api string
	// admitted are address ranges.
	admitted []string
}

func (b blueprint) labels() map[string]string { return map[string]string{"app": b.name} }

func (b blueprint) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: b.name, Namespace: b.namespace, Labels: b.labels()}
}

func (b blueprint) service() *corev1.Service {
	return &corev1.Service{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Service"},
		ObjectMeta: b.meta(),
		Spec: corev1.ServiceSpec{
			ClusterIP: b.address,
			Selector:  b.labels(),
			Ports: []corev1.ServicePort{
				{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, TargetPort: intstr.FromInt32(resolverPort)},
				{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, Port: 53, TargetPort: intstr.FromInt32(resolverPort)},
				{Name: "https", Protocol: corev1.ProtocolTCP, Port: 443, TargetPort: intstr.FromInt32(apiPort)},
			},
		},
	}
}

func (b blueprint) configMap() *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: b.meta(), Data: b.namespaces}
	for key, value := range map[string]string{annotationAddress: b.address, annotationAPI: b.api} {
		if value != "" {
			metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, key, value)
		}
	}
	return configMap
}

func (b blueprint) serviceAccount() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: b.meta()}
}

func (b blueprint) role() *rbacv1.Role {
	read := func(resource, name string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{
			APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: []string{name}, Verbs: []string{"get", "list", "watch"},
		}
	}
	return &rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role"},
		ObjectMeta: b.meta(),
		Rules:      []rbacv1.PolicyRule{read("configmaps", b.name), read("secrets", apiproxy.SecretName)},
	}
}

func (b blueprint) roleBinding() *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "RoleBinding"},
		ObjectMeta: b.meta(),
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: b.name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: b.name, Namespace: b.namespace}},
	}
}

// networkPolicy admits no other workspace's pods. It leaves egress open:
// the stock RBAC cannot update a policy when the API server's addresses change.
func (b blueprint) networkPolicy() *networkingv1.NetworkPolicy {
	port := new(intstr.FromInt32(resolverPort))
	peers := []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: b.tenantID}},
	}}
	for _, cidr := range b.admitted {
		peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: cidr}})
	}
	return &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: b.meta(),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: b.labels()},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From: peers,
				Ports: []networkingv1.NetworkPolicyPort{
					{Protocol: new(corev1.ProtocolUDP), Port: port}, {Protocol: new(corev1.ProtocolTCP), Port: port},
					{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(apiPort))},
				},
			}},
		},
	}
}

func (b blueprint) deployment() *appsv1.Deployment {
	deployment := &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		ObjectMeta: b.meta(),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: b.labels()},
			// The old resolver answers until the new one is ready.
			Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: b.labels()},
				Spec: corev1.PodSpec{
					ServiceAccountName: b.name,
					EnableServiceLinks: new(false),
					Containers:         []corev1.Container{b.container()},
					SecurityContext: &corev1.PodSecurityContext{
						RunAsNonRoot:   new(true),
						RunAsUser:      new(int64(nonRootUser)),
						SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
					},
				},
			},
		},
	}
	template, _ := json.Marshal(deployment.Spec.Template) // API types always encode.
	sum := sha256.Sum256(template)
	deployment.Annotations = map[string]string{annotationTemplate: hex.EncodeToString(sum[:8])}
	return deployment
}

func (b blueprint) container() corev1.Container {
	return corev1.Container{
		Name:    "kcp-dns",
		Image:   b.image,
		Command: []string{"/ko-app/syncer"},
		Args:    []string{"dns", "start", "--configmap-name", b.name},
		Env: []corev1.EnvVar{{
			Name: "NAMESPACE", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}},
		}},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(resolverPort)}}, PeriodSeconds: 2,
		},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi")},
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Mi")},
		},
		ImagePullPolicy:          corev1.PullIfNotPresent,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

// Resolver describes a workspace's resolver for the policies that must let their pods reach it.
func (p *Provisioner) Resolver(cluster string) *netpolicy.Resolver {
	b := blueprint{name: resolverName(p.config.Target, cluster)}
	return &netpolicy.Resolver{Namespace: p.config.Namespace, Labels: b.labels(), DNSPort: resolverPort, APIPort: apiPort}
}
