package translate

import (
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const observedField = "observedGeneration"

// Report is everything that a source should show of its copy.
type Report struct {
	Key    kube.Key
	Source *kube.Object
	// Copy is nil unless there is one that was stamped with this source's UID.
	Copy *kube.Object
	// Problem and Warning are nil until judged; the source then keeps what it shows.
	Problem, Warning *health.Problem
	// Judged is the generation of the source that Problem is about, if that is known.
	Judged int64
	// Adopter is the source of the copy's controller, if it has one.
	Adopter *kube.Object
	// Names, if set, tells the tenant's names of the cluster's namespaces.
	Names interface {
		Locate(namespace string) (kube.Key, bool)
	}
	Now time.Time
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
	if r.Key.Resource == kube.Quotas {
		return quotaStatus(runtime.DeepCopyJSON(previous), r.Copy)
	}
	var status kube.Map
	// A finished source keeps its record even if a copy is somehow running again.
	if r.Copy != nil && (!Finished(r.Key.Resource, r.Source) || Finished(r.Key.Resource, r.Copy)) {
		status = kube.Field[kube.Map](r.Copy, "status")
		r.translateNames(status)
		r.translateGenerations(status, previous)
		r.dropUnknown(status)
	} else {
		status = runtime.DeepCopyJSON(previous)
	}
	if status == nil {
		status = kube.Map{}
	}
	dropNulls(status)
	if r.blank(status, previous) {
		delete(status, "loadBalancer")
	}
	r.showObserved(status, previous)
	if HasConditions(r.Key.Resource, r.fixedSchemas()) {
		r.setCondition(status, previous, workload.ConditionSynced, r.Problem)
		r.setCondition(status, previous, workload.ConditionHealthy, r.Warning)
		r.showStall(status, previous)
	}
	return status
}

type serviceType struct {
	Type corev1.ServiceType `json:"type"`
}

// blank reports whether a Service's status is the empty shell that a cluster
// gives to those without a load balancer, which is not worth a write.
func (r Report) blank(status, previous kube.Map) bool {
	return r.Key.Resource == kube.Services && previous["loadBalancer"] == nil && len(child(status, "loadBalancer")) == 0 &&
		kube.Field[serviceType](r.Source, "spec").Type != corev1.ServiceTypeLoadBalancer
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

// translateNames leaves other fields alone: a URL with the downstream name in it really has that name.
func (r Report) translateNames(status kube.Map) {
	if r.Copy.Namespace == "" {
		return
	}
	walk(status, func(m kube.Map) {
		for _, name := range []string{"message", "namespace"} {
			if value, ok := m[name].(string); ok {
				m[name] = strings.ReplaceAll(quota.Explain(value), r.Copy.Namespace, r.Key.Namespace)
			}
		}
		if name := text(m, "namespace"); name != "" && r.Names != nil {
			if other, ours := r.Names.Locate(name); ours && other.Cluster == r.Key.Cluster {
				m["namespace"] = other.Namespace
			}
		}
	})
}

// translateGenerations says that the source's generation was observed only
// once the copy's controller has seen the copy that was made from it.
func (r Report) translateGenerations(status, previous kube.Map) {
	const field = observedField
	applied := min(StampOf(r.Copy).Generation, r.Source.Generation)
	translate := func(holder, before kube.Map) {
		observed, ok := holder[field].(int64)
		switch {
		case !ok:
		case observed >= r.Copy.Generation && applied > 0:
			holder[field] = applied
		case before[field] != nil && stallOf(previous) == nil:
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
