package placement

import (
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// staleMirror returns the finalizer of a mirror that its target should have
// removed but cannot, or else "". It would hold up a deletion, or show a pod
// that the namespace has left behind and keep its name from the new target's.
func (t *term) staleMirror(source upstream.Source, targets fleet) string {
	stamp, _ := source.Mirror()
	if stamp.UID == "" {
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
