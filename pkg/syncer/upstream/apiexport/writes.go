package apiexport

import (
	"bytes"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Capabilities are those of an export's owner, who may write its objects like any client.
func (u *Upstream) Capabilities() generation.Capabilities {
	return generation.Capabilities{WriteBack: true, Mirrors: true}
}

// Writable is Capabilities().WriteBack.
func (u *Upstream) Writable() bool { return u.Capabilities().WriteBack }

// Finalizes is false for claimed kinds: a withdrawn claim would put the finalizer out of our reach.
func (u *Upstream) Finalizes(resource schema.GroupResource) bool {
	return claimIndex(resource) < 0
}

// Hold adds our finalizer. A write costs kcp far more than the cluster, so it takes along what would need another.
func (u *Upstream) Hold(ctx context.Context, source upstream.Source) (upstream.Source, error) {
	if !u.Finalizes(source.Key.Resource) || source.HasFinalizer(u.finalizer) {
		return source, nil
	}
	return source.AddFinalizerWith(ctx, u.finalizer, translate.ForeseenAnnotations(source.Key.Resource, source.Object))
}

// WriteStatus never writes after the target that took the source over has. That
// target's finalizer comes first, so a source without it is ours alone, and with
// it we ask whose turn it is. Either holds only for the version that we saw.
func (u *Upstream) WriteStatus(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error) {
	if !u.alone(source) {
		return u.writeInTurn(ctx, source, status)
	}
	written, err := source.PatchStatusIfUnchanged(ctx, status)
	if retry.Classify(err) != retry.Conflict {
		return written, err
	}
	// A source that is edited all the time must still get its status.
	live, err := source.Reread(ctx)
	if err != nil {
		return source, err
	}
	// A tenant's own write to a Pod's status, for a readiness gate, must not be lost.
	if !u.alone(live) || !bytes.Equal(live.Raw("status"), source.Raw("status")) {
		return source, upstream.ErrStale
	}
	return source.PatchStatus(ctx, status)
}

// ourTurn are the courses in which a source's status is this target's to write.
var ourTurn = []lifecycle.Course{lifecycle.Staying, lifecycle.Ending, lifecycle.Unseeable}

func (u *Upstream) writeInTurn(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error) {
	namespace, _, err := source.Shard.Read(ctx, source.Key.Home())
	if err != nil {
		return source, err
	}
	// That the cache agrees is not enough: it may have caught up since the caller looked.
	course := u.facts(source, namespace.Object).Course()
	if course != u.Facts(source).Course() || !slices.Contains(ourTurn, course) {
		return source, upstream.ErrStale
	}
	return source.PatchStatusIfUnchanged(ctx, status)
}

// alone reports whether the source has our finalizer and no other target's.
func (u *Upstream) alone(source upstream.Source) bool {
	return source.HasFinalizer(u.finalizer) && len(source.Holders()) == 1
}
