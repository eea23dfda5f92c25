package translate

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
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
		numberLostPorts(in, spec)
		return checkExternalName(in, text(spec, "externalName"))
	case kube.Quotas:
		return adaptQuota(in, spec)
	case kube.NetworkPolicies:
		return adaptPolicy(in, object)
	case kube.Endpoints, kube.EndpointSlices:
		return adaptEndpoints(in, object)
	case kube.Claims:
		allocatedOf(in.Source).removeFrom(spec)
		mapNamespace(in, child(spec, "dataSourceRef"), "namespace")
	case kube.Deployments, kube.StatefulSets, kube.DaemonSets:
		adaptRollout(in, object)
	case kube.Pods:
		// `kubectl debug` adds them to the real pod, and only notes them on the source.
		delete(spec, "ephemeralContainers")
		dropPodDefaults(spec)
	case kube.Jobs:
		adaptJob(in.Source, object)
	case kube.CronJobs:
		dropJobDefaults(child(spec, "jobTemplate", "spec"))
	case kube.Ingresses:
		for _, tls := range items(spec, "tls") {
			rename(tls, "secretName", kube.Secrets)
		}
	}
	return nil
}

func adaptRollout(in Input, object kube.Map) {
	spec := child(object, "spec")
	for _, claim := range items(spec, "volumeClaimTemplates") {
		mapNamespace(in, child(claim, "spec", "dataSourceRef"), "namespace")
	}
	// kcp fills this default in, but does not take it out again when the type changes.
	for _, strategy := range []kube.Map{child(spec, "strategy"), child(spec, "updateStrategy")} {
		if kind := text(strategy, "type"); kind == "Recreate" || kind == "OnDelete" && in.Key.Resource == kube.StatefulSets {
			delete(strategy, "rollingUpdate")
		}
	}
	if in.Settings.RecordTemplates {
		recordTemplate(object)
	}
}

// dropPodDefaults leaves to the cluster what kcp may have filled in. Admission can change these in a new Pod, and no edit may change them back.
func dropPodDefaults(spec kube.Map) {
	for name, value := range (kube.Map{"schedulerName": corev1.DefaultSchedulerName, "dnsPolicy": string(corev1.DNSClusterFirst), "terminationGracePeriodSeconds": int64(30)}) {
		if spec[name] == value {
			delete(spec, name)
		}
	}
}

// keepAdditions sends back what the cluster has added to a Pod's lists, as for matchLabelKeys. They are replaced whole, and may not change.
func keepAdditions(spec, live kube.Map) {
	for _, name := range []string{"affinity", "topologySpreadConstraints", "nodeSelector"} {
		if spec[name] != nil && within(spec[name], live[name]) {
			spec[name] = live[name]
		}
	}
}

// dropJobDefaults takes back what kcp has filled in. A queue in the cluster may hold a Job, and the backoff is another with an index.
func dropJobDefaults(job kube.Map) {
	if job["suspend"] == false {
		delete(job, "suspend")
	}
	if job["backoffLimitPerIndex"] != nil && job["backoffLimit"] == int64(6) {
		delete(job, "backoffLimit")
	}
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
	allocatedOf(source).removeFrom(spec)
	dropJobDefaults(spec)
	// A Job exported from another cluster still carries the selector generated there.
	if spec["manualSelector"] != true {
		delete(spec, "selector")
		for _, label := range generatedJobLabels {
			delete(child(job, "metadata", "labels"), label)
			delete(child(spec, "template", "metadata", "labels"), label)
		}
	}
	// The cluster may clean a Job up only once its source says Complete or Failed. Otherwise we would find the
	// copy missing and run it again or, after SuccessCriteriaMet, never get to see its last status.
	if Expiry(kube.Jobs, source).IsZero() {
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

// Expiry returns when a finished Job's ttlSecondsAfterFinished is over. It is zero if there is no such time yet.
func Expiry(resource schema.GroupResource, source *kube.Object) time.Time {
	if resource != kube.Jobs {
		return time.Time{}
	}
	seconds, set := kube.Field[kube.Map](source, "spec")["ttlSecondsAfterFinished"].(int64)
	for _, c := range kube.Field[batchv1.JobStatus](source, "status").Conditions {
		if set && seconds >= 0 && c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && !c.LastTransitionTime.IsZero() {
			return c.LastTransitionTime.Add(time.Duration(seconds) * time.Second)
		}
	}
	return time.Time{}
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
