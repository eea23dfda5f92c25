package diagnose

import (
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/pkg/apischema"
)

// comparison collects the fields in which an import differs from the export.
type comparison struct {
	// asKCP follows kcp v0.11, which also compares constraints, and overlooks fields that only the import has.
	asKCP   bool
	version string
	lines   []string
}

func compareAPIs(exported, imported []API, asKCP bool) []string {
	c := comparison{asKCP: asKCP}
	for _, export := range exported {
		c.version = export.Version
		if i := slices.IndexFunc(imported, func(a API) bool { return a.Version == export.Version }); i >= 0 {
			c.node(nil, export.Schema, imported[i].Schema)
		} else {
			c.lines = append(c.lines, export.Version+" is exported, and the cluster lacks that version")
		}
	}
	return c.lines
}

func (c *comparison) note(path apischema.Path, format string, args ...any) {
	c.lines = append(c.lines, fmt.Sprintf("%s %s %s", c.version, path, fmt.Sprintf(format, args...)))
}

func (c *comparison) node(path apischema.Path, export, cluster *apischema.Schema) {
	if export == nil || cluster == nil {
		return
	}
	if a, b := apischema.TypeOf(export), apischema.TypeOf(cluster); a != b {
		c.note(path, "is %s in the export and %s in the cluster", a, b)
		return
	}
	if c.asKCP {
		c.constraints(path, export, cluster)
	}
	c.properties(path, export, cluster)
	c.node(path.Child(apischema.Items), apischema.ItemsOf(export), apischema.ItemsOf(cluster))
	c.node(path.Child(apischema.Values), apischema.ValuesOf(export), apischema.ValuesOf(cluster))
}

func (c *comparison) properties(path apischema.Path, export, cluster *apischema.Schema) {
	for _, name := range slices.Sorted(maps.Keys(export.Properties)) {
		if other, found := cluster.Properties[name]; found {
			c.node(path.Child(name), new(export.Properties[name]), &other)
		} else if c.asKCP || !apischema.KeepsUnknown(cluster) {
			c.note(path.Child(name), "is exported, and the cluster lacks it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cluster.Properties)) {
		if _, found := export.Properties[name]; !found && !c.asKCP && !apischema.KeepsUnknown(export) {
			c.note(path.Child(name), "is in the cluster, and not exported")
		}
	}
}

func (c *comparison) constraints(path apischema.Path, export, cluster *apischema.Schema) {
	a, b := constraintsOf(export), constraintsOf(cluster)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if a[name] != b[name] {
			c.note(path, "has %s %q in the export and %q in the cluster", name, a[name], b[name])
		}
	}
	for _, value := range export.Enum {
		if !slices.ContainsFunc(cluster.Enum, func(other apiextensionsv1.JSON) bool { return slices.Equal(other.Raw, value.Raw) }) {
			c.note(path, "lists the value %s in the export, and not in the cluster", value.Raw)
		}
	}
}

// constraintsOf returns what kcp v0.11 requires to be equal on both sides.
func constraintsOf(node *apischema.Schema) map[string]string {
	all := map[string]string{
		"list type": ptr.Deref(node.XListType, ""), "map type": ptr.Deref(node.XMapType, ""),
		"list keys":               fmt.Sprint(slices.Sorted(slices.Values(node.XListMapKeys))),
		"preserve-unknown-fields": fmt.Sprint(apischema.KeepsUnknown(node)),
		"pattern":                 node.Pattern, "minLength": bound(node.MinLength), "maxLength": bound(node.MaxLength),
		"minimum": bound(node.Minimum), "maximum": bound(node.Maximum), "multipleOf": bound(node.MultipleOf),
	}
	if node.Type == "string" {
		all["format"] = node.Format
	}
	return all
}

func bound[T int64 | float64](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}
