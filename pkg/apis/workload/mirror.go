package workload

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// AnnotationMirror, on a mirror, holds its MirrorStamp.
	AnnotationMirror = "workload.kcp.io/mirror-of"
	// AnnotationTemplate, on a Deployment's copy, holds the pod template as its tenant
	// wrote it. The cluster hands it on to the ReplicaSet that it makes from that template.
	AnnotationTemplate = "workload.kcp.io/template"
	// AnnotationSuperseded tells an old ReplicaSet's template from an equal one that is current.
	AnnotationSuperseded = "workload.kcp.io/superseded"
	// MirrorFinalizerPrefix is completed by Identity.Key.
	MirrorFinalizerPrefix = "workload.kcp.io/mirror-"
)

// MirrorFinalizer is on this target's mirrored pods, so that it learns of their deletion.
func (id Identity) MirrorFinalizer() string { return MirrorFinalizerPrefix + id.Key() }

// MirrorStamp says what a mirror shows. Tenants can forge it, so it never grants anything.
type MirrorStamp struct {
	// Target is the key of the target that wrote the mirror.
	Target string `json:"target"`
	// Name is the mirror's own. A clone that inherits the annotation does not match it.
	Name string `json:"name"`
	// In is the mirror's CLUSTER/NAMESPACE, which a clone elsewhere does not match. Early stamps lack it.
	In string `json:"in,omitempty"`
	// UID is that of the object in the cluster.
	UID types.UID `json:"uid"`
}

// String returns the value of AnnotationMirror.
func (s MirrorStamp) String() string {
	data, _ := json.Marshal(s) // A struct of strings always encodes.
	return string(data)
}

// MirrorStampOf reports whether an upstream object is a mirror. Either marker
// is enough, so that losing one does not turn a mirror into a workload. With
// the label alone the stamp has no UID.
func MirrorStampOf(kind string, object metav1.Object) (MirrorStamp, bool) {
	if kind != "Pod" && kind != "ReplicaSet" && kind != "Job" {
		return MirrorStamp{}, false
	}
	var stamp MirrorStamp
	if json.Unmarshal([]byte(object.GetAnnotations()[AnnotationMirror]), &stamp) != nil || stamp.Target == "" {
		stamp = MirrorStamp{Target: object.GetLabels()[LabelMirror], Name: object.GetName()}
	}
	in := object.GetAnnotations()[AnnotationCluster] + "/" + object.GetNamespace()
	if stamp.Target == "" || stamp.Name != object.GetName() || stamp.In != "" && stamp.In != in {
		return MirrorStamp{}, false
	}
	return stamp, true
}
