package spec

import (
	"context"
	"errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// remove deletes the copy of a source that is leaving, and releases the source
// once the cluster confirms that the copy is gone.
func (c *Controller) remove(ctx context.Context, source upstream.Source, state upstream.State) error {
	key := source.Key
	// A workload that has only moved would run twice if it were kept.
	moved := state == upstream.Removed && translate.RunsPods(key.Resource)
	copied, err := c.findCopy(ctx, source)
	switch {
	case err != nil:
		return err
	case copied == nil || !translate.MadeFrom(copied, source.Object):
		// A namesake's copy is not this source's to delete.
	case source.Flag(workload.AnnotationKeep) && !moved:
		// The mark tells the sweep that this copy has no source on purpose.
		if !copied.Flag(workload.AnnotationKeep) {
			if err := c.config.Cluster.Annotate(ctx, key, copied, workload.AnnotationKeep, "true"); err != nil {
				return err
			}
		}
	case copied.DeletionTimestamp != nil:
		return terminating(copied)
	default:
		// An unstamped copy cannot tell us whose it is, so make sure that this source is current.
		if translate.StampOf(copied).UID == "" && source.HasFinalizer(c.finalizer) {
			if _, err := source.Reread(ctx); err != nil {
				return upstreamError{err}
			}
		}
		return c.delete(ctx, key, copied, metrics.CauseSource)
	}
	return c.release(ctx, source)
}

func (c *Controller) release(ctx context.Context, source upstream.Source) error {
	if err := source.RemoveFinalizer(ctx, c.finalizer); err != nil {
		return upstreamError{err}
	}
	return errNotOurs
}

// findCopy believes the cache that there is a copy, but not that there is none:
// it may be a moment old, or somebody may have taken our label off.
func (c *Controller) findCopy(ctx context.Context, source upstream.Source) (*kube.Object, error) {
	copied, err := c.config.Cluster.Copy(source.Key)
	if errors.Is(err, downstream.ErrUninstalled) {
		return nil, nil
	}
	if err != nil || copied != nil || !source.HasFinalizer(c.finalizer) {
		return copied, err
	}
	copied, err = c.config.Cluster.Read(ctx, source.Key)
	if errors.As(err, &downstream.Occupied{}) || copied != nil && !translate.Owned(c.config.Settings.TargetKey, source.Key.Resource, copied) {
		return nil, nil
	}
	return copied, err
}
