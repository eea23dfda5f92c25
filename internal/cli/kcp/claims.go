package kcp

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Claim is a permission claim of an export or a binding, in either version.
type Claim struct {
	Group        string `json:"group,omitempty"`
	Resource     string `json:"resource"`
	IdentityHash string `json:"identityHash,omitempty"`
	// State is set in bindings only.
	State string `json:"state,omitempty"`

	// In v1alpha1 only.
	All              bool                   `json:"all,omitempty"`
	ResourceSelector []runtime.RawExtension `json:"resourceSelector,omitempty"`

	// In v1alpha2 only.
	Verbs           []string       `json:"verbs,omitempty"`
	Selector        *claimSelector `json:"selector,omitempty"`
	DefaultSelector *claimSelector `json:"defaultSelector,omitempty"`
}

type claimSelector struct {
	metav1.LabelSelector `json:",inline"`
	MatchAll             bool `json:"matchAll,omitempty"`
}

// ExportClaims returns what the syncer must see of a tenant's workspace besides the exported kinds.
func (w *Workspace) ExportClaims(events bool) []Claim {
	resources := []string{"namespaces", "configmaps", "secrets", "serviceaccounts"}
	if events {
		resources = append(resources, "events")
	}
	var claims []Claim
	for _, resource := range resources {
		c := Claim{Resource: resource, All: true}
		if w.Can.APIsVersion == capability.V1alpha2 {
			// What `all: true` converts to, so that exports and bindings match across versions.
			c = Claim{Resource: resource, Verbs: []string{"*"}}
		}
		claims = append(claims, c)
	}
	return claims
}

// AcceptedClaims returns a tenant's consent to ExportClaims.
func (w *Workspace) AcceptedClaims(events bool) []Claim {
	claims := w.ExportClaims(events)
	for i := range claims {
		claims[i].State = "Accepted"
		if w.Can.APIsVersion == capability.V1alpha2 {
			claims[i].Selector = &claimSelector{MatchAll: true}
		}
	}
	return claims
}

// WithClaims puts the wanted claims among the existing ones, and keeps any others.
func WithClaims(existing, wanted []Claim) []Claim {
	merged := slices.Clone(existing)
	for _, c := range wanted {
		if i := slices.IndexFunc(merged, func(o Claim) bool { return o.Group == c.Group && o.Resource == c.Resource }); i >= 0 {
			merged[i] = c
		} else {
			merged = append(merged, c)
		}
	}
	return merged
}

// CheckEventsClaim refuses a flag that would have this kcp claim Events, if that would harm it.
func (w *Workspace) CheckEventsClaim(ctx context.Context, flag string) error {
	info, err := remote.Fetch[version.Info](ctx, w.API, "/version")
	if err == nil {
		err = workload.CheckEventsClaim(info.GitVersion)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}
