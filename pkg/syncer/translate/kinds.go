package translate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// adaptKind makes the changes that one kind needs, apart from its pod spec.
func adaptKind(in Input, object kube.Map) error {
	spec := child(object, "spec")
	switch in.Key.Resource {
	case kube.Secrets:
		disarmToken(object)
	case kube.ConfigMaps:
		if in.Key.Name == rootCA {
			addAuthorities(object, in.Authorities)
		}
	case kube.ServiceAccounts:
		// These lists are shared with the cluster's controllers. Pull Secrets reach pods through their specs.
		delete(object, "secrets")
		delete(object, "imagePullSecrets")
	case kube.Services:
		if len(list(spec, "externalIPs")) > 0 && !in.Settings.AllowExternalIPs {
			return Refusal("spec.externalIPs is not allowed on this cluster: remove it, or use a LoadBalancer Service")
		}
		allocatedOf(in.Source).removeFrom(spec)
	case kube.Claims:
		allocatedOf(in.Source).removeFrom(spec)
		mapNamespace(in, child(spec, "dataSourceRef"), "namespace")
	case kube.StatefulSets:
		for _, claim := range items(spec, "volumeClaimTemplates") {
			mapNamespace(in, child(claim, "spec", "dataSourceRef"), "namespace")
		}
	case kube.Deployments:
		// kcp fills this default in, but does not take it out again when the type changes.
		if strategy := child(spec, "strategy"); text(strategy, "type") == "Recreate" {
			delete(strategy, "rollingUpdate")
		}
		if in.Settings.RecordTemplates {
			recordTemplate(object)
		}
	case kube.Pods:
		// `kubectl debug` adds them to the real pod, and only notes them on the source.
		delete(spec, "ephemeralContainers")
	case kube.Jobs:
		adaptJob(in.Source, object)
	case kube.Ingresses:
		for _, tls := range items(spec, "tls") {
			rename(tls, "secretName", kube.Secrets)
		}
	}
	return nil
}

// disarmToken stops the cluster from filling a Secret with a token of its own.
func disarmToken(secret kube.Map) {
	annotations := child(secret, "metadata", "annotations")
	if _, named := annotations[corev1.ServiceAccountNameKey]; named || text(secret, "type") == string(corev1.SecretTypeServiceAccountToken) {
		secret["type"] = string(corev1.SecretTypeOpaque)
		delete(annotations, corev1.ServiceAccountNameKey)
		delete(annotations, corev1.ServiceAccountUIDKey)
	}
}

var generatedJobLabels = []string{"controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name"}

func adaptJob(source *kube.Object, job kube.Map) {
	spec := child(job, "spec")
	// A Job exported from another cluster still carries the selector generated there.
	if spec["manualSelector"] != true {
		delete(spec, "selector")
		for _, label := range generatedJobLabels {
			delete(child(job, "metadata", "labels"), label)
			delete(child(spec, "template", "metadata", "labels"), label)
		}
	}
	// The cluster may clean a Job up only once its end is on record upstream.
	// Otherwise we would find the copy missing and run it again.
	if !Finished(kube.Jobs, source) {
		delete(spec, "ttlSecondsAfterFinished")
	}
}

// Finished reports whether a source's status says that its work has ended, and
// so must not be started again.
func Finished(resource schema.GroupResource, source *kube.Object) bool {
	if resource != kube.Jobs && resource != kube.Pods {
		return false
	}
	status := kube.Field[struct {
		Phase      corev1.PodPhase    `json:"phase"`
		Conditions []metav1.Condition `json:"conditions"`
	}](source, "status")
	return status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed ||
		slices.ContainsFunc(status.Conditions, func(c metav1.Condition) bool {
			return c.Status == metav1.ConditionTrue && slices.Contains([]string{"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}, c.Type)
		})
}

// mapNamespace points a field that names one namespace of the workspace, or a list of them, at the cluster's.
func mapNamespace(in Input, holder kube.Map, field string) {
	if name := text(holder, field); name != "" {
		holder[field] = in.Namespace(name)
	}
	for i, value := range list(holder, field) {
		if name, ok := value.(string); ok {
			list(holder, field)[i] = in.Namespace(name)
		}
	}
}

// rename points a reference at the copy of the Secret or ConfigMap that it names.
func rename(reference kube.Map, field string, resource schema.GroupResource) {
	if name := text(reference, field); name != "" {
		reference[field] = CopyName(resource, name)
	}
}
