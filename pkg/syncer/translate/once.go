package translate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// RunsOnce reports whether a source is work that two clusters must not both start.
func RunsOnce(resource schema.GroupResource, source *kube.Object) bool {
	if resource != kube.Pods {
		return resource == kube.Jobs || resource == kube.CronJobs
	}
	policy := kube.Field[struct {
		RestartPolicy corev1.RestartPolicy `json:"restartPolicy"`
	}](source, "spec").RestartPolicy
	return policy == corev1.RestartPolicyNever || policy == corev1.RestartPolicyOnFailure
}
