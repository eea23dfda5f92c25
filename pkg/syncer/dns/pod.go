package dns

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/syncer/syncer/internal/apiproxy"
)

// This file builds the objects that run a resolver, whether it is shared or one workspace's own.

const (
	// annotationTemplate, on the Deployment, is a hash of the pod template that was last written.
	annotationTemplate = "workload.kcp.io/dns-template"
	nonRootUser        = 65532
)

func (b blueprint) serviceAccount() *corev1.ServiceAccount {
	return &corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: b.meta()}
}

func (b blueprint) role() *rbacv1.Role {
	read := func(resource string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: names, Verbs: []string{"get", "list", "watch"}}
	}
	configMaps := read("configmaps", b.name)
	if b.name == b.shared {
		configMaps = read("configmaps")
	}
	return &rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role"},
		ObjectMeta: b.meta(),
		Rules:      []rbacv1.PolicyRule{configMaps, read("secrets", apiproxy.SecretName)},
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

func (b blueprint) deployment() *appsv1.Deployment {
	deployment := &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: "Deployment"},
		ObjectMeta: b.meta(),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: appLabels(b.name)},
			// The old resolver answers until the new one is ready.
			Strategy: appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: appLabels(b.name)},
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
	if b.name == b.shared {
		b.replicate(&deployment.Spec)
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

// replicate makes a Deployment that of the shared resolver.
func (b blueprint) replicate(spec *appsv1.DeploymentSpec) {
	spec.Replicas = new(int32(2))
	pod := &spec.Template.Spec
	pod.TerminationGracePeriodSeconds = new(int64((defaultLinger + maxWorkspaces*lingerPerWorkspace).Seconds()) + 30)
	pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: spec.Selector},
	}
	container := &pod.Containers[0]
	container.Args = []string{"dns", "serve", "--name", b.name}
	// Its memory grows with the workspaces, and a limit would end the answers for them all.
	container.Resources = corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
	}
}
