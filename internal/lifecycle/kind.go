package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// KindOf classifies a resource. source may be nil, and matters only for a Pod or a ReplicaSet.
func KindOf(resource schema.GroupResource, source *kube.Object) Kind {
	switch resource {
	case kube.Namespaces:
		return Namespace
	case kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts, kube.Quotas:
		return Data
	case kube.Claims:
		return Claim
	case kube.Jobs, kube.CronJobs:
		return Batch
	}
	switch {
	case source != nil && (translate.RunsOnce(resource, source) || translate.Adopted(source)):
		return OneShotPod
	case translate.RunsPods(resource):
		return Workload
	}
	return Other
}

// ProgressOf reads the status of a source or a copy.
func ProgressOf(resource schema.GroupResource, object *kube.Object) Progress {
	var status corev1.PodStatus
	if resource == kube.Pods {
		status = kube.Field[corev1.PodStatus](object, "status")
	}
	for _, c := range status.Conditions {
		// The kubelet marks an evicted pod as failed before it goes.
		if c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue && status.Phase == corev1.PodFailed {
			return Started
		}
	}
	switch {
	case translate.Finished(resource, object):
		return Finished
	case status.StartTime != nil || status.Phase == corev1.PodRunning || translate.Adopted(object):
		return Started
	}
	return NotStarted
}
