package spec

import (
	"context"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// The data of ConfigMaps and Secrets can be large, and is nobody's business once it is copied. So the cache keeps
// only a receipt for it. An edit brings the data with its event, and only a repair has to ask kcp again.

func receiptOf(copied *kube.Object) kube.Receipt {
	return kube.Receipt{Hash: translate.StampOf(copied).Hash, Fields: copied.Applied}
}

// delivered reports whether a source has a receipt, and its copy is still as that describes it.
func delivered(source upstream.Source, copied *kube.Object) bool {
	return source.Receipt != nil && copied != nil && *source.Receipt == receiptOf(copied)
}

// dropData is for a source whose copy is what it should be.
func (c *Controller) dropData(source upstream.Source, copied *kube.Object) {
	key := source.Key
	// These copies depend on more than their sources.
	dependent := key.Name == kube.RootCA || c.config.NamespaceFields.Cover(key.Resource)
	if key.Resource != kube.ConfigMaps && key.Resource != kube.Secrets || dependent {
		return
	}
	short := source.WithoutData(receiptOf(copied))
	if last := c.lastDropped.Load(); last != nil {
		short.ShareMetadata(last)
	}
	c.lastDropped.Store(short)
	source.Swap(short)
}

// withData gets a source's data back, if its copy needs that again.
func (c *Controller) withData(ctx context.Context, v fate.Verdict) (fate.Verdict, error) {
	source := v.Source
	if source.Receipt == nil || !v.Facts.Wanted() || v.CopyErr != nil || delivered(source, v.Copy) {
		return v, nil
	}
	live, err := source.Reread(ctx)
	if err != nil {
		return v, err
	}
	if live.ResourceVersion != source.ResourceVersion {
		return v, upstream.ErrStale
	}
	source.Swap(live.Object)
	return c.look(live), nil
}
