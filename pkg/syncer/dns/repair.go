package dns

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
	if record(&next.ObjectMeta, wanted.ObjectMeta); apiequality.Semantic.DeepEqual(stored, next) {
		return nil
	}
	return next
}

// record adds the metadata that we read again.
func record(to *metav1.ObjectMeta, wanted metav1.ObjectMeta) {
	for key, value := range wanted.Annotations {
		metav1.SetMetaDataAnnotation(to, key, value)
	}
	if shared, found := wanted.Labels[labelResolver]; found {
		metav1.SetMetaDataLabel(to, labelResolver, shared)
	}
}

// repairPolicy may leave the stock syncer's egress rules, which mean nothing once their type is gone.
func repairPolicy(stored, wanted *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
	next := stored.DeepCopy()
	next.Spec.PodSelector, next.Spec.PolicyTypes, next.Spec.Ingress = wanted.Spec.PodSelector, wanted.Spec.PolicyTypes, wanted.Spec.Ingress
	if record(&next.ObjectMeta, wanted.ObjectMeta); apiequality.Semantic.DeepEqual(stored, next) {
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
	resources := wantedPod.Containers[0].Resources
	if len(resources.Limits) == 0 && len(pod.Containers) > 0 {
		resources = pod.Containers[0].Resources // Only the operator knows what the shared resolver needs.
	}
	pod.Containers, pod.SecurityContext = wantedPod.Containers, wantedPod.SecurityContext
	pod.Containers[0].Resources = resources
	pod.ServiceAccountName, pod.EnableServiceLinks = wantedPod.ServiceAccountName, wantedPod.EnableServiceLinks
	return next
}
