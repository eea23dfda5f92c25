package crds

import (
	"reflect"
	"strings"
	"testing"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

func TestSchemasAreValidAndKeepEveryFieldOfTheGoTypes(t *testing.T) {
	types := map[string]reflect.Type{
		"SyncTarget":        reflect.TypeFor[workload.SyncTarget](),
		"APIResourceImport": reflect.TypeFor[apiresource.APIResourceImport](),
	}
	all := All()
	if len(all) != len(types) {
		t.Fatalf("%d definitions, want %d", len(all), len(types))
	}
	for _, crd := range all {
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		if err := apischema.Validate(root); err != nil {
			t.Errorf("%s: %v", crd.Name, err)
		}
		checkFields(t, apischema.Path{crd.Name}, types[crd.Spec.Names.Kind], root)
	}
}

func checkFields(t *testing.T, path apischema.Path, goType reflect.Type, node *apischema.Schema) {
	t.Helper()
	if items := apischema.ItemsOf(node); items != nil {
		checkFields(t, path, goType.Elem(), items)
	}
	if len(node.Properties) == 0 {
		return
	}
	for field := range goType.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if property, found := node.Properties[name]; found {
			checkFields(t, path.Child(name), field.Type, &property)
		} else if name == "" {
			checkFields(t, path, field.Type, node)
		} else {
			t.Errorf("%s would be pruned", path.Child(name))
		}
	}
}
