package consent

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestOnlyAllObjectsWithAllVerbsAreAWholeClaim(t *testing.T) {
	for text, want := range map[string]struct {
		usable bool
		gap    string
	}{
		`state: Accepted, all: true`:                                {true, ""},
		`state: Accepted, verbs: ["*"], selector: {matchAll: true}`: {true, ""},
		`state: Rejected, all: true`:                                {false, "does not accept the claim on secrets"},
		`group: example.com, state: Accepted, all: true`:            {false, "does not accept the claim on secrets"},
		`state: Accepted, resourceSelector: [{name: a}]`:            {true, "accepts the claim on secrets only for some of them"},
		`state: Accepted, verbs: ["*"], selector: {matchLabels: {a: b}}`: {
			true, `accepts the claim on secrets only for those labelled "a=b"`},
		`state: Accepted, verbs: [get, list], selector: {matchAll: true}`: {
			false, `accepts the claim on secrets only with the verbs "get,list", and not with "*"`},
	} {
		var claims Claims
		if err := yaml.Unmarshal([]byte("[{resource: secrets, "+text+"}]"), &claims); err != nil {
			t.Fatal(err)
		}
		if claim := claims.On("secrets"); claim.Usable() != want.usable || claim.Gap() != want.gap || claim.Whole() != (want.gap == "") {
			t.Errorf("%s: usable is %t, and the gap %q", text, claim.Usable(), claim.Gap())
		}
	}
}

func TestGapsAreNamedTogether(t *testing.T) {
	claims := Claims{{Resource: "namespaces", State: Accepted, All: true}, {Resource: "configmaps", State: Accepted}}
	const want = "does not accept the claim on secrets, serviceaccounts, and accepts the claim on configmaps only for some of them"
	if got := claims.Gaps(); got != want {
		t.Errorf("got %q", got)
	}
}
