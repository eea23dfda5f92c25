// Package generation is all that controllers know of the kcp that they face.
// Packages upstream/tmc and upstream/apiexport implement it.
package generation

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Generation supplies kcp's part of the lifecycle.Facts, and makes the writes that differ between generations.
type Generation interface {
	upstream.Upstream

	// Facts says what the caches know of a source.
	Facts(source upstream.Source) lifecycle.Facts
	// Confirm reads the source and its Facts from kcp itself.
	Confirm(ctx context.Context, source upstream.Source) (upstream.Source, lifecycle.Facts, error)
	// Search finds out, from live reads, why a source is in no cache. If it exists after all, the error is ErrPresent.
	Search(ctx context.Context, missing upstream.Missing) (lifecycle.Facts, error)
	// Lingers reports whether kcp still shows a source although its workspace is no longer ours. It then counts as missing.
	Lingers(source upstream.Source) bool
	// Detach says whether the operator is giving the target up.
	Detach() lifecycle.Detach
	// KindsKnown is false until kcp has said which kinds may have copies.
	KindsKnown() bool

	// ClaimGap says what a tenant's APIBinding keeps from us of a kind, as consent.Claim.Gap does.
	ClaimGap(cluster string, resource schema.GroupResource) string
	// Hold adds our finalizer, if we can be sure to get it off again.
	Hold(ctx context.Context, source upstream.Source) (upstream.Source, error)
	// WriteStatus sends a merge patch of a source's status.
	WriteStatus(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error)
	// NamespaceRecord returns the annotations that a new cluster namespace for this source must have.
	NamespaceRecord(source upstream.Source) map[string]string

	Capabilities() Capabilities
}

// Capabilities say what a kcp does for us, and what it lets us do.
type Capabilities struct {
	// WriteBack is true when kcp takes more from us than status and our finalizer.
	WriteBack bool
	// Mirrors is true when tenants can be shown their pods.
	Mirrors bool
	// MakesTokens is true when kcp gives every ServiceAccount a token Secret by itself.
	MakesTokens bool
	// StatusPerTarget is true when kcp keeps apart the status that each target writes.
	StatusPerTarget bool
	// FixedSchemas is true when the built-in kinds have the schemas of Kubernetes 1.24, and not the cluster's.
	FixedSchemas bool
	// NegotiatesAPIs is true when kcp itself makes the export from the targets' imports.
	NegotiatesAPIs bool
}

// Of returns the whole of an upstream. The exported configs name only the part that they were released with.
func Of(u upstream.Upstream) Generation { return u.(Generation) }
