package admission

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// mirrorWarnings tell a tenant of a write that kcp will take and the syncer undo. old is empty for a create.
func mirrorWarnings(resource schema.GroupResource, old, updated *kube.Object) []string {
	if old.UID == "" {
		return []string{"this is the YAML of a mirror, which makes nothing in the cluster: take off the label " + workload.LabelMirror}
	}
	kind, _ := mirrored.Of(resource)
	if reflect.DeepEqual(fixedPart(kind, old), fixedPart(kind, updated)) {
		return nil
	}
	return []string{"this is a mirror of what the cluster made, and the change will be undone: change the object that it was made from"}
}

// fixedPart is a mirror's content without what a tenant may change.
func fixedPart(kind mirrored.Kind, mirror *kube.Object) kube.Map {
	content := mirror.Content("status")
	for _, field := range kind.Writable {
		unstructured.RemoveNestedField(content, strings.Split(field, ".")...)
	}
	spec, _ := content["spec"].(kube.Map)
	for _, sort := range []string{"containers", "initContainers"} {
		containers, _ := spec[sort].([]any)
		for _, container := range containers {
			fields, _ := container.(kube.Map)
			delete(fields, "resources")
		}
	}
	return content
}
