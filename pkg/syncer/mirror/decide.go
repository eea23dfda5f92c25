package mirror

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// view is what the caches show of one key.
type view struct {
	// mirror has no Object when there is none.
	mirror upstream.Source
	stamp  workload.MirrorStamp
	// frozen is true while the workspace or the workload is neither placed here nor leaving.
	frozen bool
	// wanted is nil when there should be no mirror.
	wanted *translate.Mirror
	// owner is the mirror of the real object's owner, or else the source.
	owner, source upstream.Source
}

type action string

const (
	leave  action = "leave"
	create action = "create"
	update action = "update"
	// terminate marks a mirror as deleted, as its real pod is, and keeps it until that is gone.
	terminate action = "terminate"
	// restart deletes the real pod, if live reads show that a tenant deleted its mirror.
	restart action = "restart"
	// release takes off our finalizer, and remove deletes the mirror after that.
	release action = "release"
	remove  action = "remove"
)

// decide never changes a mirror's owner. The garbage collector may already
// have condemned it for the old one, and that would pass for a tenant's request.
func decide(v view, finalizer string) action {
	switch {
	case v.mirror.Object == nil && v.wanted != nil && v.wanted.Real.DeletionTimestamp == nil:
		return create
	case v.mirror.Object == nil:
		return leave
	}
	deleted, held := v.mirror.DeletionTimestamp != nil, v.mirror.HasFinalizer(finalizer)
	switch {
	case deleted && (!v.matches() || !held):
		return release
	case deleted && v.wanted.Real.DeletionTimestamp == nil:
		return restart
	case v.frozen:
		return leave
	case v.wanted == nil && v.stamp.UID == "":
		return release // Anybody may have put the label there.
	case !v.matches():
		return remove
	case !deleted && held && v.wanted.Real.DeletionTimestamp != nil:
		return terminate
	}
	return update
}

// matches reports whether the mirror stands for this very object, under this very owner.
func (v view) matches() bool {
	owner := metav1.GetControllerOfNoCopy(v.mirror.Object)
	return v.wanted != nil && v.stamp.UID == v.wanted.Real.UID && owner != nil && owner.UID == v.owner.UID
}
