package kcp

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/syncer/syncer/internal/consent"
)

func TestOtherClaimsAndDefaultSelectorsAreKept(t *testing.T) {
	theirs := consent.Claim{Group: "example.com", Resource: "secrets", IdentityHash: "hash", State: "Rejected"}
	selector := &consent.Selector{MatchAll: true}
	got := WithClaims(
		consent.Claims{theirs, {Resource: "secrets", State: "Rejected", DefaultSelector: selector}},
		consent.Claims{{Resource: "secrets"}, {Resource: "namespaces"}})
	want := consent.Claims{theirs, {Resource: "secrets", DefaultSelector: selector}, {Resource: "namespaces"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
