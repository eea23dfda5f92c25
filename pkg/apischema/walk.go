// Package apischema walks and checks the structural schemas that travel from a
// cluster to kcp. It needs neither CEL nor the API server's libraries.
package apischema

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Schema is one node of a schema.
type Schema = apiextensionsv1.JSONSchemaProps

// AnnotationScale, on an APIResourceImport, holds the JSON of a CRD's scale
// subresource, whose paths the import's spec has no field for.
const AnnotationScale = "workload.kcp.io/scale"

// Steps of a Path that are not property names.
const (
	Items  = "[]"
	Values = "[*]"
)

// Path leads from the root of a schema to a node.
type Path []string

// Child returns the path one step further.
func (p Path) Child(step string) Path { return append(slices.Clip(p), step) }

// String returns the path as people write it, such as ".spec.ports[].name".
func (p Path) String() string {
	if len(p) == 0 {
		return "."
	}
	var text strings.Builder
	for _, step := range p {
		if step != Items && step != Values {
			text.WriteByte('.')
		}
		text.WriteString(step)
	}
	return text.String()
}

// Walk visits a node and then its children, in a fixed order. visit may change the node.
func Walk(root *Schema, visit func(Path, *Schema)) { walk(nil, root, visit) }

func walk(path Path, node *Schema, visit func(Path, *Schema)) {
	visit(path, node)
	for _, name := range slices.Sorted(maps.Keys(node.Properties)) {
		property := node.Properties[name]
		walk(path.Child(name), &property, visit)
		node.Properties[name] = property
	}
	if items := ItemsOf(node); items != nil {
		walk(path.Child(Items), items, visit)
	}
	if values := ValuesOf(node); values != nil {
		walk(path.Child(Values), values, visit)
	}
}

// ItemsOf returns the schema of a list's items, or nil.
func ItemsOf(node *Schema) *Schema {
	if node.Items == nil {
		return nil
	}
	return node.Items.Schema
}

// ValuesOf returns the schema of a map's values, or nil.
func ValuesOf(node *Schema) *Schema {
	if node.AdditionalProperties == nil {
		return nil
	}
	return node.AdditionalProperties.Schema
}

// KeepsUnknown reports whether a node stores fields that it does not list.
func KeepsUnknown(node *Schema) bool {
	return node.XPreserveUnknownFields != nil && *node.XPreserveUnknownFields
}

// TypeOf names what a node holds. Two nodes of different types cannot stand in for each other.
func TypeOf(node *Schema) string {
	switch {
	case node.XIntOrString:
		return "int-or-string"
	case node.Type == "":
		return "free-form"
	case ValuesOf(node) != nil:
		return "map"
	default:
		return node.Type
	}
}
