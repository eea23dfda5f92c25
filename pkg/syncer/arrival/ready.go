package arrival

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// status has the fields by which Kubernetes' kinds, and custom ones that follow them, show readiness.
type status struct {
	ObservedGeneration     int64                     `json:"observedGeneration"`
	Replicas               int32                     `json:"replicas"`
	ReadyReplicas          int32                     `json:"readyReplicas"`
	DesiredNumberScheduled int32                     `json:"desiredNumberScheduled"`
	NumberReady            int32                     `json:"numberReady"`
	Phase                  string                    `json:"phase"`
	Conditions             []metav1.Condition        `json:"conditions"`
	LoadBalancer           corev1.LoadBalancerStatus `json:"loadBalancer"`
}

func (s status) says(conditionType string) bool {
	return slices.ContainsFunc(s.Conditions, func(c metav1.Condition) bool {
		return c.Type == conditionType && c.Status == metav1.ConditionTrue
	})
}

// ready reports whether a new copy can take over from the one whose status the source shows.
func ready(resource schema.GroupResource, source, copied *kube.Object) bool {
	old, now := kube.Field[status](source, "status"), kube.Field[status](copied, "status")
	observed := now.ObservedGeneration >= copied.Generation
	switch resource {
	case kube.Deployments, kube.ReplicaSets, kube.Controllers, kube.StatefulSets:
		return observed && now.ReadyReplicas >= wantedReplicas(source, old)
	case kube.DaemonSets:
		return observed && now.NumberReady >= now.DesiredNumberScheduled
	case kube.Pods:
		return now.says(string(corev1.PodReady))
	case kube.Claims:
		return old.Phase != string(corev1.ClaimBound) || now.Phase == old.Phase
	case kube.Services, kube.Ingresses:
		return len(old.LoadBalancer.Ingress) == 0 || len(now.LoadBalancer.Ingress) > 0
	}
	return !slices.ContainsFunc([]string{"Ready", "Available"}, func(t string) bool { return old.says(t) && !now.says(t) })
}

// wantedReplicas allows for an autoscaler that keeps fewer than the spec asks for.
func wantedReplicas(source *kube.Object, old status) int32 {
	wanted := int32(1)
	if spec := kube.Field[struct {
		Replicas *int32 `json:"replicas"`
	}](source, "spec"); spec.Replicas != nil {
		wanted = *spec.Replicas
	}
	if old.Replicas > 0 {
		return min(wanted, old.Replicas)
	}
	return wanted
}

// running reports whether the old cluster is in the middle of work that a move would cut short.
func running(resource schema.GroupResource, source *kube.Object) bool {
	if resource == kube.CronJobs {
		return len(kube.Field[struct {
			Active []struct{} `json:"active"`
		}](source, "status").Active) > 0
	}
	suspended := kube.Field[struct {
		Suspend bool `json:"suspend"`
	}](source, "spec").Suspend
	return translate.RunsOnce(resource, source) && !translate.Finished(resource, source) && !suspended
}
