package kcp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// ExportClaims returns what the syncer must see of a tenant's workspace besides the exported kinds, and these kinds too.
func (w *Workspace) ExportClaims(more ...schema.GroupResource) (claims consent.Claims) {
	for _, resource := range slices.Concat(consent.Claimed[:len(consent.Needed)], more) {
		c := consent.Claim{Group: resource.Group, Resource: resource.Resource, All: true}
		if w.Can.APIsVersion == capability.V1alpha2 {
			c.All, c.Verbs = false, []string{consent.AllVerbs}
		}
		claims = append(claims, c)
	}
	return claims
}

// olderClaims is where kcp keeps what only v1alpha1 says of an export's claims.
const olderClaims = "apis.v1alpha2.kcp.io/v1alpha1-permission-claims"

// KeepWritableAsV1alpha1 returns the annotations without which kcp refuses that version's writes
// to an export that has these claims. An older syncer of the location makes such writes.
func (w *Workspace) KeepWritableAsV1alpha1(export *APIExport, wanted consent.Claims) map[string]string {
	if w.Can.APIsVersion != capability.V1alpha2 {
		return nil
	}
	var older consent.Claims
	_ = json.Unmarshal([]byte(export.Annotations[olderClaims]), &older) // One that is absent or unreadable is replaced.
	for _, c := range wanted {
		older = WithClaims(older, consent.Claims{{Group: c.Group, Resource: c.Resource, All: true}})
	}
	data, _ := json.Marshal(older) // It was JSON before.
	return map[string]string{olderClaims: string(data)}
}

// AcceptedClaims returns a tenant's consent to ExportClaims.
func (w *Workspace) AcceptedClaims(more ...schema.GroupResource) consent.Claims {
	claims := w.ExportClaims(more...)
	for i := range claims {
		claims[i].State = consent.Accepted
		if w.Can.APIsVersion == capability.V1alpha2 {
			claims[i].Selector = &consent.Selector{MatchAll: true}
		}
	}
	return claims
}

// WithClaims puts the wanted claims among the existing ones. It keeps any others, and an export's default selectors.
func WithClaims(existing, wanted consent.Claims) consent.Claims {
	merged := slices.Clone(existing)
	for _, c := range wanted {
		if i := merged.Index(c.Name()); i >= 0 {
			c.DefaultSelector = merged[i].DefaultSelector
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
