package workload

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// AnnotationMirror, on a mirror, holds its MirrorStamp.
	AnnotationMirror = "workload.kcp.io/mirror-of"
	// AnnotationMirrorState, on a mirror, holds digests of what the syncer last wrote, by which it knows a tenant's edits.
	AnnotationMirrorState = "workload.kcp.io/mirror-state"
	// AnnotationTemplate, on a workload's copy, holds the pod template as its tenant wrote it. The
	// cluster hands it on to the ReplicaSet or ControllerRevision that it makes from that template.
	AnnotationTemplate = "workload.kcp.io/template"
	// AnnotationSuperseded tells an old ReplicaSet's template from an equal one that is current.
	AnnotationSuperseded = "workload.kcp.io/superseded"
	// MirrorFinalizerPrefix is completed by Identity.Key.
	MirrorFinalizerPrefix = "workload.kcp.io/mirror-"
)

// MirrorFinalizer is on those of this target's mirrors through which a tenant can delete the real object.
func (id Identity) MirrorFinalizer() string { return MirrorFinalizerPrefix + id.Key() }

// MirrorStamp says what a mirror shows. Tenants can forge it, so it never grants anything.
type MirrorStamp struct {
	// Target is the key of the target that wrote the mirror.
	Target string `json:"target"`
	// Name is the mirror's own. A clone that inherits the annotation does not match it.
	Name string `json:"name"`
	// In is the mirror's CLUSTER/NAMESPACE, which a clone elsewhere does not match. Early stamps lack it.
	In string `json:"in,omitempty"`
	// Kind is the mirror's own, unless that is Pod, ReplicaSet or Job.
	Kind string `json:"kind,omitempty"`
	// UID is that of the object in the cluster.
	UID types.UID `json:"uid"`
}

// String returns the value of AnnotationMirror.
func (s MirrorStamp) String() string {
	data, _ := json.Marshal(s) // A struct of strings always encodes.
	return string(data)
}

// MirrorStampOf reports whether an upstream object is a mirror. For a Pod, ReplicaSet or Job either marker is enough,
// so that losing one does not turn a mirror into a workload. With the label alone the stamp has no UID.
func MirrorStampOf(kind string, object metav1.Object) (MirrorStamp, bool) {
	if kind == "Pod" || kind == "ReplicaSet" || kind == "Job" {
		kind = ""
	}
	var stamp MirrorStamp
	if text := object.GetAnnotations()[AnnotationMirror]; text == "" || json.Unmarshal([]byte(text), &stamp) != nil || stamp.Target == "" {
		stamp = MirrorStamp{Target: object.GetLabels()[LabelMirror], Name: object.GetName()}
	}
	if stamp.Target == "" || stamp.Name != object.GetName() || stamp.Kind != kind ||
		stamp.In != "" && stamp.In != object.GetAnnotations()[AnnotationCluster]+"/"+object.GetNamespace() {
		return MirrorStamp{}, false
	}
	return stamp, true
}
