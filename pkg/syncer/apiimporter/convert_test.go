package apiimporter

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	jsonv2 "github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/pkg/apischema"
)

var deploymentKind = schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func appsJSON(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/apps.yaml")
	must(t, err)
	data, err = yaml.YAMLToJSON(data)
	must(t, err)
	return string(data)
}

func appsDocument(t *testing.T) *document {
	t.Helper()
	doc := &document{}
	must(t, jsonv2.Unmarshal([]byte(appsJSON(t)), doc))
	return doc
}

func parseSchema(t *testing.T, text string) *apischema.Schema {
	t.Helper()
	root := &apischema.Schema{}
	must(t, yaml.UnmarshalStrict([]byte(text), root))
	return root
}

func convertDeployment(t *testing.T, legacy bool) *apischema.Schema {
	t.Helper()
	root, err := convertKind(appsDocument(t), deploymentKind, dialectOf(Config{Legacy: legacy}))
	must(t, err)
	must(t, apischema.Validate(root))
	return root
}

func nodeAt(root *apischema.Schema, wanted string) (found *apischema.Schema) {
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		if path.String() == wanted {
			found = node
		}
	})
	return found
}

func checkNodes(t *testing.T, root *apischema.Schema, nodes map[string]string) {
	t.Helper()
	for path, want := range nodes {
		if got := nodeAt(root, path); got == nil || !apischema.Equal(got, parseSchema(t, want)) {
			text, _ := jsonv2.Marshal(got)
			t.Errorf("%s is %s, want %s", path, text, want)
		}
	}
}

func TestSchemaForCurrentKCP(t *testing.T) {
	root := convertDeployment(t, false)
	checkNodes(t, root, map[string]string{
		".metadata":                    "{type: object}",
		".spec.replicas":               "{type: integer, format: int32, default: 1}",
		".spec.args":                   "{type: array, nullable: true, x-kubernetes-list-type: atomic, items: {type: string}}",
		".spec.ports[]":                "{type: object, required: [containerPort], properties: {containerPort: {type: integer}, protocol: {type: string, default: TCP}}}",
		".spec.pullSecrets[].name":     "{type: string, default: ''}",
		".spec.metadata.labels":        "{type: object, nullable: true, additionalProperties: {type: string}}",
		".spec.cpu":                    fmt.Sprintf("{x-kubernetes-preserve-unknown-fields: true, nullable: true, pattern: %q}", quantityPattern),
		".status.conditions[].message": "{type: string, nullable: true}",
	})
	if got := nodeAt(root, ".spec").Required; !slices.Equal(got, []string{"selector"}) {
		t.Errorf("spec requires %v", got)
	}
	if got := nodeAt(root, ".status").Required; len(got) > 0 {
		t.Errorf("status requires %v, so a condition could not be written alone", got)
	}
	if got := nodeAt(root, ".spec.history").XListMapKeys; len(got) > 0 {
		t.Errorf("an atomic list has the keys %v", got)
	}
}

func TestSchemaForRootCompute(t *testing.T) {
	root := convertDeployment(t, true)
	fitRootCompute(root, schema.GroupResource{Group: "apps", Resource: "deployments"})
	const intOrString = "x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]"
	checkNodes(t, root, map[string]string{
		".spec.args":     "{type: array, items: {type: string}}",
		".spec.selector": "{type: object, additionalProperties: {type: string}}",
		".spec.metadata": "{type: object, x-kubernetes-preserve-unknown-fields: true}",
		".spec.maxSurge": "{" + intOrString + "}",
		".spec.cpu":      fmt.Sprintf("{%s, pattern: %q}", intOrString, quantityPattern),
	})
}

func TestCycleBecomesAFreeFormNode(t *testing.T) {
	checkNodes(t, convertDeployment(t, true), map[string]string{
		".spec.tree.children[]": "{type: object, x-kubernetes-preserve-unknown-fields: true}",
	})
}

func TestExponentialExpansionIsCutOff(t *testing.T) {
	doc := appsDocument(t)
	const depth = 60
	name := "Tree"
	for level := range depth {
		next := &definition{Ref: fmt.Sprint(referencePrefix, level)}
		doc.Components.Schemas[name] = &definition{Type: "object", Properties: map[string]*definition{"left": next, "right": next}}
		name = fmt.Sprint(level)
	}
	doc.Components.Schemas[name] = &definition{Type: "string"}
	if _, err := convertKind(doc, deploymentKind, dialect{}); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("convertKind() = %v, want it to give up", err)
	}
}

func TestDanglingReferenceIsNamed(t *testing.T) {
	doc := appsDocument(t)
	delete(doc.Components.Schemas, "Tree")
	if _, err := convertKind(doc, deploymentKind, dialect{}); err == nil || !strings.Contains(err.Error(), "Tree") {
		t.Errorf("convertKind() = %v, want it to name Tree", err)
	}
}
