package translate

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Report is everything that a source should show of its copy.
type Report struct {
	Key    kube.Key
	Source *kube.Object
	// Copy is nil unless there is one that was stamped with this source's UID.
	Copy *kube.Object
	// Problem and Warning are nil until judged; the source then keeps what it shows.
	Problem, Warning *health.Problem
	Now              time.Time
	// FixedSchemas is true when kcp has the schemas of Kubernetes 1.24, and not the cluster's.
	FixedSchemas bool
	// Deprecated: use FixedSchemas.
	Legacy bool
}

func (r Report) fixedSchemas() bool { return r.FixedSchemas || r.Legacy }

// StatusPatch returns the merge patch that gives the source the status it should have.
func (r Report) StatusPatch() kube.Map {
	previous := kube.Field[kube.Map](r.Source, "status")
	return MergePatch(previous, r.status(previous))
}

func (r Report) status(previous kube.Map) kube.Map {
	status := kube.Field[kube.Map](r.Source, "status")
	// A finished source keeps its record even if a copy is somehow running again.
	if r.Copy != nil && (!Finished(r.Key.Resource, r.Source) || Finished(r.Key.Resource, r.Copy)) {
		status = kube.Field[kube.Map](r.Copy, "status")
		r.translateNames(status)
		r.translateGenerations(status, previous)
		r.dropUnknown(status)
	}
	if status == nil {
		status = kube.Map{}
	}
	dropNulls(status)
	if r.blank(status, previous) {
		delete(status, "loadBalancer")
	}
	if HasConditions(r.Key.Resource, r.fixedSchemas()) {
		r.setCondition(status, previous, workload.ConditionSynced, r.Problem)
		r.setCondition(status, previous, workload.ConditionHealthy, r.Warning)
	}
	return status
}

// blank reports whether a Service's status is the empty shell that a cluster
// gives to those without a load balancer, which is not worth a write.
func (r Report) blank(status, previous kube.Map) bool {
	return r.Key.Resource == kube.Services && previous["loadBalancer"] == nil && len(child(status, "loadBalancer")) == 0 &&
		text(kube.Field[kube.Map](r.Source, "spec"), "type") != "LoadBalancer"
}

// dropUnknown leaves out the fields that kcp v0.11 would prune. We may not read
// its schemas, and would otherwise try to write them again after each restart.
func (r Report) dropUnknown(status kube.Map) {
	switch {
	case !r.fixedSchemas():
	case r.Key.Resource == kube.Deployments:
		delete(status, "terminatingReplicas")
	case r.Key.Resource == kube.Services:
		for _, ingress := range items(child(status, "loadBalancer"), "ingress") {
			delete(ingress, "ipMode")
		}
	}
}

// HasConditions is false for the kinds known to have none. A custom resource may or may not.
func HasConditions(resource schema.GroupResource, fixedSchemas bool) bool {
	if resource == kube.Ingresses || resource == kube.CronJobs {
		return !fixedSchemas // The schemas that we export to current kcp add them.
	}
	return !slices.Contains([]schema.GroupResource{kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts}, resource)
}

// translateNames leaves other fields alone: a URL with the downstream name in it really has that name.
func (r Report) translateNames(status kube.Map) {
	if r.Copy.Namespace == "" {
		return
	}
	walk(status, func(m kube.Map) {
		for _, name := range []string{"message", "namespace"} {
			if value, ok := m[name].(string); ok {
				m[name] = strings.ReplaceAll(value, r.Copy.Namespace, r.Key.Namespace)
			}
		}
	})
}

// translateGenerations says that the source's generation was observed only
// once the copy's controller has seen the copy that was made from it.
func (r Report) translateGenerations(status, previous kube.Map) {
	const field = "observedGeneration"
	applied := min(StampOf(r.Copy).Generation, r.Source.Generation)
	translate := func(holder, before kube.Map) {
		observed, ok := holder[field].(int64)
		switch {
		case !ok:
		case observed >= r.Copy.Generation && applied > 0:
			holder[field] = applied
		case before[field] != nil:
			holder[field] = before[field]
		default:
			delete(holder, field)
		}
	}
	translate(status, previous)
	for _, condition := range items(status, "conditions") {
		translate(condition, findItem(previous, "conditions", "type", text(condition, "type")))
	}
}

func (r Report) setCondition(status, previous kube.Map, conditionType string, problem *health.Problem) {
	before := findItem(previous, "conditions", "type", conditionType)
	if findItem(status, "conditions", "type", conditionType) != nil {
		status["conditions"] = slices.DeleteFunc(list(status, "conditions"), func(item any) bool {
			condition, _ := item.(kube.Map)
			return text(condition, "type") == conditionType
		})
		if len(list(status, "conditions")) == 0 {
			delete(status, "conditions")
		}
	}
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

// WriteBack returns the merge patch for what a source shows outside its
// status, or nil when it shows it all already.
func (r Report) WriteBack() kube.Map {
	patch, annotations := kube.Map{}, kube.Map{}
	want := func(key, value string) {
		switch {
		case r.Source.Annotations[key] == value:
		case value == "":
			annotations[key] = nil
		default:
			annotations[key] = value
		}
	}
	if r.Problem != nil {
		want(workload.AnnotationError, r.Problem.Message)
	}
	if r.Warning != nil {
		want(workload.AnnotationWarning, r.Warning.Message)
	}
	if r.Copy != nil && r.Key.Resource == kube.Deployments && r.Copy.Annotations[revisionAnnotation] != "" {
		want(revisionAnnotation, r.Copy.Annotations[revisionAnnotation])
	}
	if r.Key.Resource == kube.Deployments {
		want(workload.AnnotationMirror, "") // `kubectl rollout undo` copies it from a ReplicaSet.
	}
	if r.Copy != nil && allocatedFields[r.Key.Resource] != nil {
		spec, record := allocate(r.Key.Resource, r.Source, r.Copy)
		want(workload.AnnotationAllocated, record)
		if change := MergePatch(kube.Field[kube.Map](r.Source, "spec"), spec); len(change) > 0 {
			patch["spec"] = change
		}
	}
	if len(annotations) == 0 && len(patch) == 0 {
		return nil
	}
	metadata := kube.Map{"annotations": annotations}
	if patch["spec"] != nil {
		// The patch replaces whole lists, so it must not undo a tenant's edit.
		metadata["resourceVersion"] = r.Source.ResourceVersion
	}
	patch["metadata"] = metadata
	return patch
}

// ForeseenAnnotations returns what WriteBack will ask for once a source has its first copy.
func ForeseenAnnotations(resource schema.GroupResource, source *kube.Object) map[string]string {
	type rollout struct {
		Paused bool `json:"paused"`
	}
	if resource != kube.Deployments || source.Annotations[revisionAnnotation] != "" || kube.Field[rollout](source, "spec").Paused {
		return nil
	}
	return map[string]string{revisionAnnotation: "1"}
}

// MergePatch returns the JSON merge patch from one object to another. It works
// on decoded values, so 64-bit numbers stay exact.
func MergePatch(from, to kube.Map) kube.Map {
	patch := kube.Map{}
	for name, value := range from {
		if _, stays := to[name]; !stays && value != nil {
			patch[name] = nil
		}
	}
	for name, value := range to {
		before, after := child(from, name), child(to, name)
		if before != nil && after != nil {
			if change := MergePatch(before, after); len(change) > 0 {
				patch[name] = change
			}
		} else if !reflect.DeepEqual(from[name], value) {
			patch[name] = value
		}
	}
	return patch
}
