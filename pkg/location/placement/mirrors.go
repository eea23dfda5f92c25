package placement

import (
	"context"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

func isMirror(source upstream.Source) bool {
	_, mirror := workload.MirrorStampOf(source.Kind, source.Object)
	return mirror && len(holders(source.Object)) == 0
}

// staleMirror returns the finalizer of a mirror that its target should have
// removed but cannot, or else "". It would hold up a deletion, or show a pod
// that the namespace has left behind and keep its name from the new target's.
func (t *term) staleMirror(source upstream.Source, targets fleet) string {
	stamp, _ := workload.MirrorStampOf(source.Kind, source.Object)
	if stamp.UID == "" || !isMirror(source) {
		return ""
	}
	finalizer, writer := workload.MirrorFinalizerPrefix+stamp.Target, targets.withKey(stamp.Target)
	switch {
	case writer != nil && !writer.absent:
		return ""
	case source.DeletionTimestamp != nil && source.HasFinalizer(finalizer):
		return finalizer
	case source.DeletionTimestamp == nil && writer != nil && t.left(source, stamp.Target):
		return finalizer
	}
	return ""
}

// removeMirror takes the finalizer off first, so that a syncer which returns cannot read this as a request to restart a pod.
func removeMirror(ctx context.Context, mirror upstream.Source, finalizer string) error {
	if err := mirror.RemoveFinalizer(ctx, finalizer); err != nil || mirror.DeletionTimestamp != nil {
		return err
	}
	return mirror.Delete(ctx)
}
