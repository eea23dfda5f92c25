package manifests

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/deploy"
)

// component is a kustomization that turns the base in deploy/ into one target's manifest.
type component struct {
	metav1.TypeMeta `json:",inline"`
	Patches         []componentPatch `json:"patches"`
}

type componentPatch struct {
	Target patchSelector `json:"target"`
	Patch  string        `json:"patch"`
}

type patchSelector struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// patchOperation is one step of a JSON Patch.
type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// renderComponent takes its patches from the difference between the base and the manifest, so it cannot disagree with either.
func renderComponent(config Config) ([]byte, error) {
	base, err := parseManifest(deploy.Syncer)
	if err != nil {
		return nil, err
	}
	wanted, err := newManifest(config)
	if err != nil {
		return nil, err
	}
	c := component{TypeMeta: metav1.TypeMeta{APIVersion: "kustomize.config.k8s.io/v1alpha1", Kind: "Component"}}
	for i, object := range wanted.objects() {
		patch, err := patchBetween(base.objects()[i], object, wanted.omits(object))
		if err != nil {
			return nil, err
		}
		c.Patches = append(c.Patches, patch)
	}
	text, err := yaml.Marshal(c)
	return append([]byte(generatedHeader), text...), err
}

func patchBetween(base, wanted metav1.Object, omitted bool) (componentPatch, error) {
	from, err := contentOf(base)
	if err != nil {
		return componentPatch{}, err
	}
	to, err := contentOf(wanted)
	if err != nil {
		return componentPatch{}, err
	}
	text, err := yaml.Marshal(differences("", from, to))
	if omitted {
		text, err = yaml.Marshal(map[string]any{
			"$patch": "delete", "apiVersion": from["apiVersion"], "kind": from["kind"], "metadata": from["metadata"],
		})
	}
	kind := (&unstructured.Unstructured{Object: from}).GetKind()
	return componentPatch{Target: patchSelector{Kind: kind, Name: base.GetName()}, Patch: string(text)}, err
}

// differences returns the operations that turn one JSON value into another, in a stable order.
func differences(path string, from, to any) []patchOperation {
	switch to := to.(type) {
	case map[string]any:
		if from, ok := from.(map[string]any); ok {
			return objectDifferences(path, from, to)
		}
	case []any:
		if from, ok := from.([]any); ok && len(from) <= len(to) {
			return listDifferences(path, from, to)
		}
	}
	if reflect.DeepEqual(from, to) {
		return nil
	}
	return []patchOperation{{Op: "replace", Path: path, Value: to}}
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

func objectDifferences(path string, from, to map[string]any) (operations []patchOperation) {
	for _, key := range sets.List(sets.New(slices.Concat(slices.Collect(maps.Keys(from)), slices.Collect(maps.Keys(to)))...)) {
		switch at := path + "/" + pointerEscaper.Replace(key); {
		case from[key] == nil && to[key] != nil:
			operations = append(operations, patchOperation{Op: "add", Path: at, Value: to[key]})
		case from[key] != nil && to[key] == nil:
			operations = append(operations, patchOperation{Op: "remove", Path: at})
		default:
			operations = append(operations, differences(at, from[key], to[key])...)
		}
	}
	return operations
}

func listDifferences(path string, from, to []any) (operations []patchOperation) {
	for i, item := range to {
		if i < len(from) {
			operations = append(operations, differences(path+"/"+strconv.Itoa(i), from[i], item)...)
		} else {
			operations = append(operations, patchOperation{Op: "add", Path: path + "/-", Value: item})
		}
	}
	return operations
}
