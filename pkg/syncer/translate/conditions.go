package translate

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// HasConditions is false for the kinds known to have none. A custom resource may or may not.
func HasConditions(resource schema.GroupResource, fixedSchemas bool) bool {
	if resource == kube.Ingresses || resource == kube.CronJobs {
		return !fixedSchemas // The schemas that we export to current kcp add them.
	}
	return !slices.Contains([]schema.GroupResource{kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts, kube.Quotas, kube.LimitRanges}, resource)
}

func removeCondition(status kube.Map, conditionType string) {
	if findItem(status, "conditions", "type", conditionType) == nil {
		return
	}
	status["conditions"] = slices.DeleteFunc(list(status, "conditions"), func(item any) bool {
		condition, _ := item.(kube.Map)
		return text(condition, "type") == conditionType
	})
	if len(list(status, "conditions")) == 0 {
		delete(status, "conditions")
	}
}

func (r Report) setCondition(status, previous kube.Map, conditionType string, problem *health.Problem) {
	before := findItem(previous, "conditions", "type", conditionType)
	removeCondition(status, conditionType)
	if _, other := status["conditions"]; other && list(status, "conditions") == nil {
		return // This kind uses the name for something else.
	}
	switch {
	case problem == nil && before != nil:
		appendItem(status, "conditions", before)
	case problem != nil && *problem != health.Problem{}:
		since := text(before, "lastTransitionTime")
		if since == "" {
			since = r.Now.UTC().Format(time.RFC3339)
		}
		appendItem(status, "conditions", kube.Map{
			"type": conditionType, "status": "False", "reason": problem.Reason, "message": problem.Message, "lastTransitionTime": since,
		})
	}
}

// conditionStalled is how kstatus, and so Helm and Flux, learn that waiting will not help.
const conditionStalled = "Stalled"

// stallOf returns our condition on a status if that tells of a refusal, and not of a wait.
func stallOf(status kube.Map) kube.Map {
	synced := findItem(status, "conditions", "type", workload.ConditionSynced)
	if !slices.Contains([]string{"Rejected", "NameInUse", "Unsupported", "SyncerUnauthorized", "ClaimNotAccepted"}, text(synced, "reason")) {
		return nil
	}
	return synced
}

// showStall keeps every tool from taking the status of an old copy for that of a source which the cluster has refused.
func (r Report) showStall(status, previous kube.Map) {
	stall := stallOf(status)
	if stall != nil || r.Copy == nil && stallOf(previous) != nil {
		removeCondition(status, conditionStalled)
	}
	if stall == nil {
		return
	}
	stalled := pick(stall, "reason", "message", "lastTransitionTime")
	stalled["type"], stalled["status"] = conditionStalled, "True"
	if !r.fixedSchemas() {
		// `kubectl wait` passes over a condition of an earlier generation.
		for _, condition := range items(status, "conditions") {
			if text(condition, "type") != workload.ConditionSynced && text(condition, "type") != workload.ConditionHealthy {
				condition[observedField] = r.Source.Generation - 1
			}
		}
		r.observeRefusal(status, previous)
	}
	appendItem(status, "conditions", stalled)
}

// observeRefusal says that the refused generation was seen. kstatus reads no condition of an earlier one, so the next edit ends the stall at once.
// `kubectl rollout status` goes on waiting because no replica is up to date. Where it needs none, the field must go instead.
func (r Report) observeRefusal(status, previous kube.Map) {
	counted := kube.StartsUnobserved(r.Key.Resource) && previous[observedField] != nil
	switch r.Key.Resource {
	case kube.Deployments, kube.StatefulSets:
		spec := kube.Field[appsv1.StatefulSetSpec](r.Source, "spec")
		partitioned := spec.UpdateStrategy.RollingUpdate != nil && ptr.Deref(spec.UpdateStrategy.RollingUpdate.Partition, 0) > 0
		counted = ptr.Deref(spec.Replicas, 1) > 0 && !partitioned
		delete(status, "updatedReplicas")
	case kube.DaemonSets:
		counted = status["desiredNumberScheduled"] != nil && status["desiredNumberScheduled"] != int64(0)
		delete(status, "updatedNumberScheduled")
	}
	switch delete(status, observedField); {
	case counted && r.Problem != nil && r.Judged > 0:
		status[observedField] = r.Judged
	case counted && previous[observedField] != nil:
		status[observedField] = previous[observedField]
	}
}

// unobserved reports whether no controller of the cluster says that it has seen an object of a kind, so that we do.
func unobserved(resource schema.GroupResource) bool {
	return kube.StartsUnobserved(resource) && resource != kube.Controllers && resource != kube.DisruptionBudgets
}

// showObserved tells kstatus that such a source has reached the cluster. Its schema starts the field at zero.
func (r Report) showObserved(status, previous kube.Map) {
	if previous[observedField] == nil || !kube.StartsUnobserved(r.Key.Resource) || r.fixedSchemas() {
		return
	}
	if status[observedField] == nil || unobserved(r.Key.Resource) {
		status[observedField] = previous[observedField]
	}
	if unobserved(r.Key.Resource) && r.applied() {
		status[observedField] = r.Source.Generation
	}
}

// applied reports whether the copy was made from the source as it is now.
func (r Report) applied() bool {
	return r.Copy != nil && r.Judged == r.Source.Generation && r.Problem != nil && *r.Problem == health.Problem{} &&
		!r.Source.Flag(workload.AnnotationPaused)
}
