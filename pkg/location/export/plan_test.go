package export

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/pkg/apischema"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func importYAML(plural, target, version, fields string) string {
	return fmt.Sprintf(`{apiVersion: apiresource.kcp.io/v1alpha1, kind: APIResourceImport, metadata: {name: %s.%s.%s.example.com},
		spec: {location: %[2]s, groupVersion: {group: example.com, version: %[3]s}, plural: %[1]s, kind: Thing, scope: Namespaced,
		openAPIV3Schema: {type: object, properties: {%[4]s}}}}`, plural, target, version, fields)
}

// newOffer takes each import as "target version fields", or a target alone that has none.
func newOffer(t *testing.T, exported *api, imports ...string) offer {
	t.Helper()
	o := offer{exported: exported, imports: map[string][]*apiresource.APIResourceImport{}}
	for _, text := range imports {
		parts := strings.SplitN(text, " ", 3)
		o.targets = union(o.targets, parts[:1])
		if len(parts) == 3 {
			imported := &apiresource.APIResourceImport{}
			must(t, yaml.Unmarshal([]byte(importYAML("widgets", parts[0], parts[1], parts[2])), imported))
			o.imports[parts[0]] = append(o.imports[parts[0]], imported)
		}
	}
	return o
}

func mustPlan(t *testing.T, exported *api, imports ...string) *api {
	t.Helper()
	next, err := newOffer(t, exported, imports...).plan()
	must(t, err)
	return next
}

func checkFields(t *testing.T, a *api, version, fields string) {
	t.Helper()
	want := &apischema.Schema{}
	must(t, yaml.UnmarshalStrict([]byte("{type: object, properties: {"+fields+"}}"), want))
	if got := a.version(version).schema; !apischema.Equal(got, want) {
		text, _ := json.Marshal(got)
		t.Errorf("%s is %s, want the fields %s", version, text, fields)
	}
}

func checkFailure(t *testing.T, err error, reason, text string) {
	t.Helper()
	if err == nil || failure.ReasonOf(err) != reason || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, reason, text)
	}
}

func TestIntersection(t *testing.T) {
	for name, test := range map[string]struct{ east, west, want string }{
		"fields":     {"a: {type: string}, b: {type: string}", "a: {type: string}, c: {type: string}", "a: {type: string}"},
		"enums":      {"a: {type: string, enum: [p, q]}", "a: {type: string, enum: [q, r]}", "a: {type: string, enum: [q]}"},
		"bounds":     {"a: {type: integer, minimum: 1, maximum: 9}", "a: {type: integer, maximum: 5}", "a: {type: integer, minimum: 1, maximum: 5}"},
		"types":      {"a: {x-kubernetes-int-or-string: true}", "a: {type: integer}", "a: {type: integer}"},
		"defaults":   {"a: {type: integer, default: 1}", "a: {type: integer, default: 2}", "a: {type: integer}"},
		"patterns":   {"a: {type: string, pattern: p}", "a: {type: string, pattern: q}", "a: {type: string, pattern: p, allOf: [{pattern: q}]}"},
		"list types": {"a: {type: array, items: {type: string}, x-kubernetes-list-type: set}", "a: {type: array, items: {type: string}}", "a: {type: array, items: {type: string}}"},
		"free-form": {
			"a: {type: object, x-kubernetes-preserve-unknown-fields: true}", "a: {type: object, required: [b], properties: {b: {type: string}}}",
			"a: {type: object, required: [b], properties: {b: {type: string}}}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkFields(t, mustPlan(t, nil, "east v1 "+test.east, "west v1 "+test.west), "v1", test.want)
		})
	}
}

func TestTargetsThatDisagreeExportNothing(t *testing.T) {
	for text, imports := range map[string][]string{
		".a is string in one and boolean": {"east v1 a: {type: string}", "west v1 a: {type: boolean}"},
		"no version in common":            {"east v1 a: {type: string}", "west v2 a: {type: string}"},
		".a.b is required by one":         {"east v1 a: {type: object}", "west v1 a: {type: object, required: [b], properties: {b: {type: string}}}"},
	} {
		next, err := newOffer(t, nil, imports...).plan()
		checkFailure(t, err, ReasonIncompatible, text)
		if next != nil {
			t.Errorf("%s: exported all the same", text)
		}
	}
}

func TestOnlyANewAPIWaitsForEveryTarget(t *testing.T) {
	next, err := newOffer(t, nil, "east v1 a: {type: string}", "west").plan()
	checkFailure(t, err, ReasonWaiting, "west")
	if next != nil {
		t.Error("exported before west has it")
	}
	exported := mustPlan(t, nil, "east v1 a: {type: string}")
	checkFields(t, mustPlan(t, exported, "east v1 a: {type: string}, b: {type: string}", "west"), "v1", "a: {type: string}, b: {type: string}")
	checkFields(t, mustPlan(t, exported, "west"), "v1", "a: {type: string}")
}

func TestLossyChangesAreRefusedAndTheRestFollowed(t *testing.T) {
	exported := mustPlan(t, nil, "west v1 gone: {type: string}, list: {type: array, items: {type: integer}}")
	next, err := newOffer(t, exported, "west v1 added: {type: string}, list: {type: array, items: {type: string}}").plan()
	checkFailure(t, err, ReasonIncompatible, "v1 .gone was removed; v1 .list[] changed from integer to string")
	checkFields(t, next, "v1", "added: {type: string}, gone: {type: string}, list: {type: array, items: {type: integer}}")
}

func TestScopeChangeIsRefused(t *testing.T) {
	exported := mustPlan(t, nil, "west v1 a: {type: string}")
	o := newOffer(t, exported, "west v1 a: {type: string}")
	o.imports["west"][0].Spec.Scope = apiextensionsv1.ClusterScoped
	next, err := o.plan()
	checkFailure(t, err, ReasonIncompatible, "scope")
	if next.scope != apiextensionsv1.NamespaceScoped {
		t.Errorf("the scope is %s", next.scope)
	}
}

func TestStorageMovesOnlyToAVersionWithEveryField(t *testing.T) {
	exported := mustPlan(t, nil, "west v1 a: {type: string}")
	for fields, want := range map[string]string{"a: {type: string}": "v1", "a: {type: string}, b: {type: string}": "v2"} {
		next := mustPlan(t, exported, "west v2 "+fields)
		if next.storage != want || !slices.ContainsFunc(next.versions, func(v apiVersion) bool { return v.name == "v1" }) {
			t.Errorf("with a v2 of %s: storage is %s of %d versions, want %s", fields, next.storage, len(next.versions), want)
		}
	}
}

func TestVersionThatStorageCannotHoldIsReported(t *testing.T) {
	next, err := newOffer(t, mustPlan(t, nil, "west v1 a: {type: string}"), "west v2 b: {type: string}").plan()
	checkFailure(t, err, ReasonIncompatible, "stored as v1, which lacks fields of v2")
	if next.storage != "v1" {
		t.Errorf("storage moved to %s, which would prune the stored objects", next.storage)
	}
}
