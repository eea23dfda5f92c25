package status

import (
	"context"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// write sends a status, but never after the target that took the source over
// has sent one. That target's finalizer comes first, so a source without it is
// ours alone, and with it we ask whose turn it is. Either holds only for the
// version that we saw. kcp v0.11 keeps each target's status apart itself.
func (c *Controller) write(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error) {
	if !c.config.Upstream.Writable() {
		// It would answer a write to the main resource with 200, and drop it.
		return source.PatchStatusSubresource(ctx, status)
	}
	if !c.alone(source) {
		return c.writeInTurn(ctx, source, status)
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
	if !c.alone(live) {
		return source, upstream.ErrStale
	}
	return source.PatchStatus(ctx, status)
}

func (c *Controller) writeInTurn(ctx context.Context, source upstream.Source, status kube.Map) (upstream.Source, error) {
	switch state, err := c.config.Upstream.ConfirmRemoval(ctx, source); {
	case err != nil:
		return source, err
	case state != c.config.Upstream.State(source):
		return source, upstream.ErrStale
	}
	return source.PatchStatusIfUnchanged(ctx, status)
}

// alone reports whether the source has our finalizer and no other target's.
func (c *Controller) alone(source upstream.Source) bool {
	return source.HasFinalizer(c.config.Finalizer) && len(source.Holders()) == 1
}
