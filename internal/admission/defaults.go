package admission

import (
	"bytes"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// addDefaults gives a source's content what Kubernetes filled in when its copy was created in a dry run.
//
// A server notes a creator's fields after it has filled in defaults, and before any admission plugin or webhook
// has run. So the defaults are the fields that it credits us with, and that we did not send.
func addDefaults(source, sent, created kube.Map) {
	for _, entry := range (&unstructured.Unstructured{Object: created}).GetManagedFields() {
		credited := &fieldpath.Set{}
		if entry.Manager != workload.FieldManager || entry.FieldsV1 == nil || credited.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
			continue
		}
		credited.Iterate(func(path fieldpath.Path) {
			if name := path[0].FieldName; name != nil && *name == "spec" {
				addDefault(path, source, sent, created)
			}
		})
	}
}

// addDefault follows a path through all three. It stops within anything that we added to the copy.
func addDefault(path fieldpath.Path, source, sent, created any) {
	for i, step := range path {
		holder, _ := source.(kube.Map)
		source, sent, created = follow(source, step), follow(sent, step), follow(created, step)
		if source != nil {
			continue
		}
		if sent != nil || created == nil || holder == nil || step.FieldName == nil {
			return
		}
		if _, object := created.(kube.Map); object {
			source = kube.Map{} // Its defaults have paths of their own.
		} else if i == len(path)-1 {
			source = runtime.DeepCopyJSONValue(created)
		} else {
			return
		}
		holder[*step.FieldName] = source
	}
}

// follow returns nil if there is nothing at that step.
func follow(from any, step fieldpath.PathElement) any {
	if object, _ := from.(kube.Map); step.FieldName != nil {
		return object[*step.FieldName]
	}
	items, _ := from.([]any)
	for _, item := range items {
		object, _ := item.(kube.Map)
		if step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
			return !value.Equals(key.Value, value.NewValueInterface(object[key.Name]))
		}) {
			return item
		}
	}
	return nil
}
