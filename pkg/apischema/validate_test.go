package apischema

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func parse(t *testing.T, text string) *Schema {
	t.Helper()
	root := &Schema{}
	if err := yaml.UnmarshalStrict([]byte(text), root); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestValidate(t *testing.T) {
	const items = "items: {type: object, properties: {name: {type: string}, protocol: {type: string, default: TCP}}}"
	for name, test := range map[string]struct{ field, problem string }{
		"key with a default":    {"{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [protocol], " + items + "}", ""},
		"optional key":          {"{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], " + items + "}", `.f: list key "name" must be required`},
		"unknown key":           {"{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [port], " + items + "}", "not a field"},
		"atomic list with keys": {"{type: array, x-kubernetes-list-type: atomic, x-kubernetes-list-map-keys: [protocol], " + items + "}", "must have the list type map"},
		"set of objects":        {"{type: array, x-kubernetes-list-type: set, " + items + "}", "must be atomic"},
		"no type":               {"{description: nothing}", "must not be empty"},
		"reference":             {"{$ref: '#/other'}", "$ref"},
	} {
		t.Run(name, func(t *testing.T) {
			err := Validate(parse(t, "{type: object, properties: {f: "+test.field+"}}"))
			if (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
				t.Errorf("Validate() = %v, want %q", err, test.problem)
			}
		})
	}
}

func TestEqualIgnoresTheOrderOfKeysInDefaults(t *testing.T) {
	withDefault := func(value string) *Schema {
		root := parse(t, "{type: object, default: {}}")
		root.Default.Raw = []byte(value)
		return root
	}
	if !Equal(withDefault(`{"a":1,"b":2}`), withDefault(`{"b":2,"a":1}`)) {
		t.Error("reordered keys count as a change")
	}
	if Equal(withDefault(`{"a":9007199254740993}`), withDefault(`{"a":9007199254740992}`)) {
		t.Error("a change to a 64-bit number is missed")
	}
}
