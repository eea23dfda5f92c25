package kcp

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOtherClaimsAreKept(t *testing.T) {
	theirs := Claim{Group: "example.com", Resource: "secrets", IdentityHash: "hash", State: "Rejected"}
	got := WithClaims([]Claim{theirs, {Resource: "secrets", State: "Rejected"}}, []Claim{{Resource: "secrets"}, {Resource: "namespaces"}})
	if diff := cmp.Diff([]Claim{theirs, {Resource: "secrets"}, {Resource: "namespaces"}}, got); diff != "" {
		t.Error(diff)
	}
}
