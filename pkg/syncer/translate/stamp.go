package translate

import (
	jsonv2 "github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Stamp is the value of workload.AnnotationSource, and so a storage format.
type Stamp struct {
	// Copy names the object that the stamp was written on. A child or a clone
	// that inherits the annotation does not match it.
	Copy string `json:"copy"`
	// UID and Generation are the source's.
	UID        types.UID `json:"uid"`
	Generation int64     `json:"generation,omitempty"`
	// Hash covers everything that was applied.
	Hash string `json:"hash"`
	// Scaled is true when the cluster chooses the replicas.
	Scaled bool `json:"scaled,omitempty"`
	// Env is kept for kinds whose pod spec can never change.
	Env *PodEnv `json:"env,omitempty"`
}

func copyID(resource schema.GroupResource, namespace, name string) string {
	return resource.String() + "/" + namespace + "/" + name
}

// StampOf returns a copy's stamp. It is zero on a copy that the stock syncer wrote, and when it cannot be read.
func StampOf(copied *kube.Object) Stamp {
	var stamp Stamp
	// Every decision reads it, and encoding/json takes three times as long.
	if jsonv2.Unmarshal([]byte(copied.Annotations[workload.AnnotationSource]), &stamp) != nil || stamp.Copy == "" {
		return Stamp{}
	}
	return stamp
}

// Owned reports whether a downstream object is a copy made for the target with
// that key, by us or by the stock syncer.
func Owned(targetKey string, resource schema.GroupResource, object *kube.Object) bool {
	if label, ok := object.Labels[workload.LabelTarget]; ok && label != targetKey {
		return false
	}
	if stamp := StampOf(object); stamp.Copy != "" {
		return stamp.Copy == copyID(resource, object.Namespace, object.Name)
	}
	return object.Labels[workload.LabelTarget] == targetKey && object.Applied != "" && metav1.GetControllerOfNoCopy(object) == nil
}

// MadeFrom reports whether a copy stands for this very source and not for an
// earlier namesake. An unstamped copy is given the benefit of the doubt.
func MadeFrom(copied, source *kube.Object) bool {
	uid := StampOf(copied).UID
	return uid == "" || uid == source.UID
}

// Inheritable reports whether a source may take over the copy of an earlier
// namesake. Otherwise that copy must go first, or its status would pass to an
// object that never earned it.
//
// Deprecated: internal/lifecycle decides that.
func Inheritable(resource schema.GroupResource, copied, source *kube.Object) bool {
	switch resource {
	case kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts, kube.Claims:
		return true
	}
	return copied.Flag(workload.AnnotationKeep) || source.Flag(workload.AnnotationKeep)
}
