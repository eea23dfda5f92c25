package export

import (
	"flag"
	"os"
	"testing"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"pgregory.net/rapid"

	"github.com/syncer/syncer/pkg/apischema"
)

// TestMain fixes the seed, so that every run tries the same cases. The flags still override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func drawObject(t *rapid.T, depth int) apischema.Schema {
	node := apischema.Schema{Type: "object"}
	if rapid.IntRange(0, 5).Draw(t, "free-form") == 5 {
		node.XPreserveUnknownFields = new(true)
	}
	for _, name := range []string{"a", "b", "c"} {
		if rapid.Bool().Draw(t, "has "+name) {
			setProperty(&node, name, drawNode(t, depth-1))
		}
	}
	return node
}

func drawNode(t *rapid.T, depth int) apischema.Schema {
	types := []string{"object", "object", "object", "array", "string", "integer", "number"}
	if depth <= 0 {
		types = types[4:]
	}
	switch kind := rapid.SampledFrom(types).Draw(t, "type"); kind {
	case "object":
		return drawObject(t, depth)
	case "array":
		return apischema.Schema{Type: kind, Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: new(drawNode(t, depth-1))}}
	default:
		return apischema.Schema{Type: kind}
	}
}

func drawOffer(t *rapid.T, exported *api) offer {
	o := offer{exported: exported, imports: map[string][]*apiresource.APIResourceImport{}}
	o.targets = []string{"east", "west"}[:rapid.IntRange(1, 2).Draw(t, "targets")]
	for _, target := range o.targets {
		for _, version := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"v1", "v2"}), rapid.ID).Draw(t, "versions") {
			imported := &apiresource.APIResourceImport{}
			imported.Spec.GroupVersion.Version, imported.Spec.Plural, imported.Spec.Kind = version, "widgets", "Widget"
			if err := imported.Spec.SetSchema(new(drawObject(t, 3))); err != nil {
				t.Fatal(err)
			}
			o.imports[target] = append(o.imports[target], imported)
		}
	}
	return o
}

// keeps is the test's own account of pruning: whether next stores every value that old does.
func keeps(next, old *apischema.Schema) bool {
	if next.Type != old.Type {
		return next.Type == "number" && old.Type == "integer"
	}
	if old.Type == "array" {
		return keeps(next.Items.Schema, old.Items.Schema)
	}
	for name, was := range old.Properties {
		if is, found := next.Properties[name]; found && !keeps(&is, &was) || !found && !apischema.KeepsUnknown(next) {
			return false
		}
	}
	return apischema.KeepsUnknown(next) || !apischema.KeepsUnknown(old)
}

func schemaName(t *rapid.T, a *api) string {
	result, err := a.toResourceSchema()
	if err != nil {
		t.Fatalf("the plan is not a valid schema: %v", err)
	}
	return result.Name
}

func TestNoHistoryOfImportsLosesData(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var history []*api
		var exported *api
		for range rapid.IntRange(1, 5).Draw(t, "changes") {
			o := drawOffer(t, exported)
			if exported, _ = o.plan(); exported == nil {
				if len(history) > 0 {
					t.Fatal("the API was withdrawn")
				}
				continue
			}
			for _, earlier := range history {
				for _, old := range earlier.versions {
					if now := exported.version(old.name); now == nil || !keeps(now.schema, old.schema) {
						t.Fatalf("version %s loses data", old.name)
					}
				}
			}
			history = append(history, exported.clone())

			o.exported = exported
			if again, _ := o.plan(); schemaName(t, again) != schemaName(t, exported) {
				t.Fatal("the same imports give another schema, so the controller would never rest")
			}
		}
	})
}

func TestEveryTargetStoresAllOfAFirstExport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		o := drawOffer(t, nil)
		exported, _ := o.plan()
		if exported == nil {
			return
		}
		for _, target := range o.targets {
			served, err := fromImports(o.imports[target])
			if err != nil {
				t.Fatal(err)
			}
			for _, v := range exported.versions {
				if own := served.version(v.name); own == nil || !keeps(own.schema, v.schema) {
					t.Fatalf("%s would lose data of version %s", target, v.name)
				}
			}
		}
	})
}
