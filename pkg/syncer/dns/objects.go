package dns

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// annotationAddress, on the ConfigMap, outlives a Service that is deleted while the syncer is down.
	annotationAddress = "workload.kcp.io/dns-address"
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
			},
		},
	}
}

func (b blueprint) configMap() *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: b.meta(), Data: b.namespaces}
	if b.address != "" {
		configMap.Annotations = map[string]string{annotationAddress: b.address}
	}
	return configMap
}

func (b blueprint) serviceAccount() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: b.meta()}
}

func (b blueprint) role() *rbacv1.Role {
	return &rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role"},
		ObjectMeta: b.meta(),
		Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{b.name},
			Verbs: []string{"get", "list", "watch"},
		}},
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

// networkPolicy admits only the workspace's own pods. It leaves egress open:
// the stock RBAC cannot update a policy when the API server's addresses change.
func (b blueprint) networkPolicy() *networkingv1.NetworkPolicy {
	port := new(intstr.FromInt32(resolverPort))
	return &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: b.meta(),
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: b.labels()},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From: []networkingv1.NetworkPolicyPeer{{
					NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: b.tenantID}},
				}},
				Ports: []networkingv1.NetworkPolicyPort{
					{Protocol: new(corev1.ProtocolUDP), Port: port}, {Protocol: new(corev1.ProtocolTCP), Port: port},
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

// Each repair function returns a corrected copy of the stored object, or nil if it is in order.

func repairService(stored, wanted *corev1.Service) *corev1.Service {
	if maps.Equal(stored.Spec.Selector, wanted.Spec.Selector) && apiequality.Semantic.DeepEqual(stored.Spec.Ports, wanted.Spec.Ports) {
		return nil
	}
	next := stored.DeepCopy()
	next.Spec.Type, next.Spec.Selector, next.Spec.Ports = corev1.ServiceTypeClusterIP, wanted.Spec.Selector, wanted.Spec.Ports
	return next
}

func repairConfigMap(stored, wanted *corev1.ConfigMap) *corev1.ConfigMap {
	next := stored.DeepCopy()
	// Nil data means that the namespaces have not been set yet, not that there are none.
	if wanted.Data != nil {
		next.Data = wanted.Data
	}
	if address := wanted.Annotations[annotationAddress]; address != "" {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, annotationAddress, address)
	}
	if apiequality.Semantic.DeepEqual(stored, next) {
		return nil
	}
	return next
}

func repairRole(stored, wanted *rbacv1.Role) *rbacv1.Role {
	if apiequality.Semantic.DeepEqual(stored.Rules, wanted.Rules) {
		return nil
	}
	next := stored.DeepCopy()
	next.Rules = wanted.Rules
	return next
}

func repairRoleBinding(stored, wanted *rbacv1.RoleBinding) *rbacv1.RoleBinding {
	if apiequality.Semantic.DeepEqual(stored.Subjects, wanted.Subjects) {
		return nil
	}
	next := stored.DeepCopy()
	next.Subjects = wanted.Subjects
	return next
}

// repairDeployment goes by the hash, not by the fields, so that it never fights
// a webhook that rewrites images. What an operator added for the cluster stays.
func repairDeployment(stored, wanted *appsv1.Deployment) *appsv1.Deployment {
	hash := wanted.Annotations[annotationTemplate]
	if stored.Annotations[annotationTemplate] == hash {
		return nil
	}
	next := stored.DeepCopy()
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, annotationTemplate, hash)
	next.Spec.Strategy = wanted.Spec.Strategy
	pod, wantedPod := &next.Spec.Template.Spec, wanted.Spec.Template.Spec
	pod.Containers, pod.SecurityContext = wantedPod.Containers, wantedPod.SecurityContext
	pod.ServiceAccountName, pod.EnableServiceLinks = wantedPod.ServiceAccountName, wantedPod.EnableServiceLinks
	return next
}
