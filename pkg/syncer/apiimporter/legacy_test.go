package apiimporter

import (
	"slices"
	"testing"
)

func TestOnlyRulesThatKubernetes124CompilesAreKept(t *testing.T) {
	for rule, want := range map[string]bool{
		"self.min <= self.max":                    true,
		"self == oldSelf":                         true,
		"!has(self.a) || self.a.startsWith('v1')": true,
		"self.a != 'isIP(1.5)'":                   true,
		"self.a in ['x'] ? true : size(self.b)>1": true,
		"isIP(self.a)":                            false,
		"self.?a.orValue(1) > 0":                  false,
		"self.a > 0.5":                            false,
		"self.namespace != ''":                    false,
		"self.list.all(x, x > 0)":                 false,
	} {
		if got := isOldCEL(rule); got != want {
			t.Errorf("isOldCEL(%q) = %t", rule, got)
		}
	}
}

func TestDroppedRulesAreNamed(t *testing.T) {
	root := parseSchema(t, `{type: object, properties: {a: {type: string, x-kubernetes-validations: [
		{rule: isIP(self)}, {rule: self == oldSelf, message: fixed, reason: FieldValueForbidden}]}}}`)
	if got := dropNewRules(root); !slices.Equal(got, []string{".a: isIP(self)"}) {
		t.Errorf("dropped %q", got)
	}
	checkNodes(t, root, map[string]string{".a": "{type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: fixed}]}"})
}

func TestUncomparableConstraintsAreDropped(t *testing.T) {
	root := parseSchema(t, `{type: object, properties: {
		level: {type: integer, enum: [1, 2]}, colour: {type: string, enum: [red], allOf: [{minLength: 1}]}}}`)
	dropUncomparable(root)
	checkNodes(t, root, map[string]string{".level": "{type: integer}", ".colour": "{type: string, enum: [red]}"})
}

func TestWideningAddsAndNeverTakesAway(t *testing.T) {
	published := parseSchema(t, "{type: object, properties: {size: {type: integer}, gone: {type: string}, colour: {type: string, enum: [red]}}}")
	wanted := parseSchema(t, "{type: object, properties: {size: {type: string}, added: {type: string}, colour: {type: string, enum: [blue]}}}")
	var w widening
	w.widen(nil, published, wanted)
	checkNodes(t, published, map[string]string{
		".size": "{type: integer}", ".gone": "{type: string}", ".added": "{type: string}", ".colour": "{type: string, enum: [red, blue]}",
	})
	slices.Sort(w.refused)
	if want := []string{".gone was removed", ".size changed from integer to string"}; !w.grew || !slices.Equal(w.refused, want) {
		t.Errorf("grew = %t, refused %q, want %q", w.grew, w.refused, want)
	}
}
