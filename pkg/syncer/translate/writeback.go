package translate

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// WriteBack returns the merge patch for what a source shows outside its
// status, or nil when it shows it all already.
func (r Report) WriteBack() kube.Map {
	change, wanted := r.specPatch()
	metadata := r.adoption(wanted)
	r.annotationsToShow(wanted)
	for key, value := range wanted {
		switch {
		case r.Source.Annotations[key] == value:
		case value == "":
			ensureChild(metadata, "annotations")[key] = nil
		default:
			ensureChild(metadata, "annotations")[key] = value
		}
	}
	patch := kube.Map{"metadata": metadata}
	if len(change) > 0 {
		patch["spec"] = change
	}
	switch {
	case len(change) > 0 || metadata["ownerReferences"] != nil:
		return kube.IfUnchanged(patch, r.Source) // The patch replaces whole lists, so it must not undo a tenant's edit.
	case len(metadata) > 0:
		return patch
	}
	return nil
}

// annotationsToShow sets those that should go to "".
func (r Report) annotationsToShow(wanted map[string]string) {
	if r.Problem != nil {
		wanted[workload.AnnotationError] = r.Problem.Message
	}
	if r.Warning != nil {
		wanted[workload.AnnotationWarning] = r.Warning.Message
	}
	if r.Key.Resource != kube.Deployments {
		return
	}
	if r.Copy != nil && r.Copy.Annotations[revisionAnnotation] != "" {
		wanted[revisionAnnotation] = r.Copy.Annotations[revisionAnnotation]
	}
	// `kubectl rollout undo` copies these from a ReplicaSet.
	wanted[workload.AnnotationMirror], wanted[workload.AnnotationMirrorState] = "", ""
}

// specPatch gives the source's spec the values that the cluster has chosen. An annotation records some of them.
func (r Report) specPatch() (patch kube.Map, annotations map[string]string) {
	annotations = map[string]string{}
	if r.Copy == nil || allocatedFields[r.Key.Resource] == nil && !StampOf(r.Copy).Scaled {
		return nil, annotations
	}
	before := kube.Field[kube.Map](r.Source, "spec")
	if before == nil {
		return nil, annotations
	}
	spec, live := runtime.DeepCopyJSON(before), kube.Field[kube.Map](r.Copy, "spec")
	if allocatedFields[r.Key.Resource] != nil {
		annotations[workload.AnnotationAllocated] = allocatedOf(r.Source).renew(r.Key.Resource, spec, live)
	}
	if r.Key.Resource == kube.Services && r.applied() && r.Source.Annotations[workload.AnnotationIgnoreFields] == "" {
		dropCleared(spec, live)
	}
	// A zero in the source would switch an autoscaler off.
	if stamp := StampOf(r.Copy); stamp.Scaled && stamp.Generation == r.Source.Generation && !Custom(r.Key.Resource) && live["replicas"] != nil &&
		(live["replicas"] != int64(0) || Adopted(r.Source)) {
		spec["replicas"] = live["replicas"]
	}
	return MergePatch(before, spec), annotations
}

// DropCleared removes from a Service what the cluster has removed from its copy, for not fitting its type.
func DropCleared(source, copied kube.Map) { dropCleared(child(source, "spec"), child(copied, "spec")) }

func dropCleared(spec, live kube.Map) {
	for _, name := range []string{
		"externalTrafficPolicy", "internalTrafficPolicy", "healthCheckNodePort", "allocateLoadBalancerNodePorts", "loadBalancerClass",
		"clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "sessionAffinityConfig",
	} {
		if value := spec[name]; live[name] == nil && value != "" && !isEmpty(value) {
			delete(spec, name)
		}
	}
	if kind := text(live, "type"); kind == "ClusterIP" || kind == "ExternalName" {
		for _, port := range items(spec, "ports") {
			delete(port, "nodePort")
		}
	}
}

// Adopted reports whether a workload in the cluster has taken over a source's copy, as a ReplicaSet does with a Pod that it selects.
func Adopted(source *kube.Object) bool {
	owner := metav1.GetControllerOfNoCopy(source)
	return owner != nil && string(owner.UID) == source.Annotations[workload.AnnotationAdopted]
}

// adoption returns the metadata that gives a source the Adopter as its controller, or takes the last one away.
func (r Report) adoption(annotations map[string]string) kube.Map {
	owner, adopted := metav1.GetControllerOfNoCopy(r.Source), Adopted(r.Source)
	var others []metav1.OwnerReference
	for _, reference := range r.Source.OwnerReferences {
		if owner == nil || reference.UID != owner.UID {
			others = append(others, reference)
		}
	}
	switch {
	case r.Copy == nil || owner != nil && !adopted:
	case metav1.GetControllerOfNoCopy(r.Copy) == nil:
		if annotations[workload.AnnotationAdopted] = ""; adopted {
			return kube.Map{"ownerReferences": append([]metav1.OwnerReference{}, others...)}
		}
	case r.Adopter != nil && (owner == nil || owner.UID != r.Adopter.UID):
		annotations[workload.AnnotationAdopted] = string(r.Adopter.UID)
		return kube.Map{"ownerReferences": append(others, *metav1.NewControllerRef(r.Adopter, r.Adopter.GroupVersionKind()))}
	}
	return kube.Map{}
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
