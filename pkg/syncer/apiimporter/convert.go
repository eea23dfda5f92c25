package apiimporter

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apischema"
)

const (
	referencePrefix = "#/components/schemas/"
	objectMetaName  = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"
	intOrStringName = "io.k8s.apimachinery.pkg.util.intstr.IntOrString"
	quantityName    = "io.k8s.apimachinery.pkg.api.resource.Quantity"
	// kcp v0.11 compares this pattern with its own, character by character.
	quantityPattern = `^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$`
	// maxNodes bounds the expansion of types that refer to each other. A CronJob has about 1,500.
	maxNodes = 20_000
)

// converter turns OpenAPI definitions into one structural schema.
type converter struct {
	definitions map[string]*definition
	kcp         dialect
	// open holds the definitions being expanded, to find cycles.
	open  []string
	nodes int
	err   error
}

// convertKind returns the structural schema of a kind that is not a custom resource.
func convertKind(doc *document, kind schema.GroupVersionKind, kcp dialect) (*apischema.Schema, error) {
	name, found := doc.nameOf(kind)
	if !found {
		return nil, fmt.Errorf("the cluster's OpenAPI document for %s does not describe %s", kind.GroupVersion(), kind.Kind)
	}
	c := &converter{definitions: doc.Components.Schemas, kcp: kcp}
	root := c.named(name)
	if c.err != nil {
		return nil, c.err
	}
	if root.Properties != nil {
		root.Properties["metadata"] = apischema.Schema{Type: "object"}
	}
	relaxRequired(&root)
	if !kcp.comparesSchemas {
		if resource, _ := meta.UnsafeGuessKindToResource(kind); kube.StartsUnobserved(resource.GroupResource()) {
			startUnobserved(&root)
		}
		allowConditions(&root)
		allowNulls(&root)
	}
	return &root, nil
}

func (c *converter) convert(d *definition) apischema.Schema {
	if c.nodes++; c.nodes > maxNodes {
		c.err = fmt.Errorf("the schema has more than %d fields once its references are expanded", maxNodes)
	}
	if d == nil || c.err != nil {
		return freeForm("")
	}
	var node apischema.Schema
	switch {
	case d.Ref != "":
		node = c.named(strings.TrimPrefix(d.Ref, referencePrefix))
	case len(d.AllOf) == 1:
		node = c.convert(d.AllOf[0])
	default:
		node = c.inline(d)
	}
	node.Description = cmp.Or(d.Description, node.Description)
	if d.MapType != nil && node.Type == "object" {
		node.XMapType = d.MapType
	}
	// OpenAPI gives the Go zero value as the default of every field that is no pointer.
	if !slices.Contains([]string{"", `""`, "0", "false", "{}", "[]", "null"}, string(d.Default)) {
		node.Default = &apiextensionsv1.JSON{Raw: d.Default}
	}
	return node
}

func (c *converter) named(name string) apischema.Schema {
	d := c.definitions[name]
	switch {
	case name == objectMetaName:
		return c.nestedMetadata()
	case name == intOrStringName:
		return intOrString()
	case name == quantityName:
		return c.quantity()
	case d == nil:
		c.err = fmt.Errorf("the cluster's OpenAPI document refers to %s but does not define it", name)
		return freeForm("")
	case slices.Contains(c.open, name):
		return freeForm(d.Type)
	}
	c.open = append(c.open, name)
	node := c.convert(d)
	c.open = c.open[:len(c.open)-1]
	addDefaults(name, &node)
	return node
}

func (c *converter) inline(d *definition) apischema.Schema {
	switch {
	case d.IntOrString || d.Format == "int-or-string":
		return intOrString()
	case d.Type == "array":
		return c.list(d)
	case len(d.Properties) > 0:
		return c.object(d)
	case d.AdditionalProperties != nil:
		values := c.convert(d.AdditionalProperties)
		return apischema.Schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{Allows: true, Schema: &values}}
	case d.Type == "object" || d.Type == "":
		return freeForm(d.Type)
	}
	return apischema.Schema{Type: d.Type, Format: d.Format}
}

func (c *converter) object(d *definition) apischema.Schema {
	node := apischema.Schema{Type: "object", Required: slices.Clone(d.Required), Properties: map[string]apischema.Schema{}}
	if d.PreserveUnknown {
		node.XPreserveUnknownFields = new(true)
	}
	for _, name := range slices.Sorted(maps.Keys(d.Properties)) {
		node.Properties[name] = c.convert(d.Properties[name])
	}
	return node
}

func (c *converter) list(d *definition) apischema.Schema {
	items := c.convert(d.Items)
	node := apischema.Schema{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &items}, XListType: d.ListType}
	keys := d.ListMapKeys
	// Before 1.30 many lists said how they merge only through their patch strategy.
	if d.ListType == nil && strings.Contains(d.PatchStrategy, "merge") {
		node.XListType = new("set")
		if d.PatchMergeKey != "" {
			node.XListType, keys = new("map"), []string{d.PatchMergeKey}
		}
	}
	if node.XListType != nil && *node.XListType == "map" {
		node.XListMapKeys = keys
		if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return items.Properties[key].Type == "" }) {
			node.XListType, node.XListMapKeys = new("atomic"), nil
		}
	}
	return node
}

// nestedMetadata is the metadata of a template, which kcp would otherwise prune.
func (c *converter) nestedMetadata() apischema.Schema {
	node := freeForm("object")
	if !c.kcp.comparesSchemas {
		text := func() apischema.Schema {
			return apischema.Schema{Type: "object", AdditionalProperties: &apiextensionsv1.JSONSchemaPropsOrBool{
				Allows: true, Schema: &apischema.Schema{Type: "string"},
			}}
		}
		node.Properties = map[string]apischema.Schema{"name": {Type: "string"}, "labels": text(), "annotations": text()}
	}
	return node
}

func (c *converter) quantity() apischema.Schema {
	// Kubernetes takes `cpu: 0.5`, which is neither an integer nor a string.
	node := freeForm("")
	if c.kcp.comparesSchemas {
		node = intOrString()
	}
	node.Pattern = quantityPattern
	return node
}

func intOrString() apischema.Schema {
	return apischema.Schema{XIntOrString: true, AnyOf: []apischema.Schema{{Type: "integer"}, {Type: "string"}}}
}

// freeForm keeps whatever it is given.
func freeForm(openAPIType string) apischema.Schema {
	node := apischema.Schema{XPreserveUnknownFields: new(true)}
	if openAPIType == "object" {
		node.Type = openAPIType
	}
	return node
}
