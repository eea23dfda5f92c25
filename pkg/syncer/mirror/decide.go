package mirror

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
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
	shard  *upstream.Shard
	// owner is the mirror of the real object's owner, or else the source. Neither has an Object if there is none.
	owner, source upstream.Source
	// deletable is true when the mirror should have our finalizer, so that a tenant can delete the real object through it.
	deletable bool
}

type action string

const (
	leave  action = "leave"
	create action = "create"
	update action = "update"
	// reown gives the mirror the owner that the real object has come to have.
	reown action = "reown"
	// terminate marks a mirror as deleted, as the real object is, and keeps it until that is gone.
	terminate action = "terminate"
	// judge has package lifecycle decide whether the real object goes with its mirror.
	judge action = "judge"
	// release takes off our finalizer, and remove deletes the mirror after that.
	release action = "release"
	remove  action = "remove"
)

func decide(v view, finalizer string) action {
	switch {
	case v.mirror.Object == nil && v.wanted != nil && v.wanted.Real.DeletionTimestamp == nil:
		return create
	case v.mirror.Object == nil:
		return leave
	}
	deleted, held := v.mirror.DeletionTimestamp != nil, v.mirror.HasFinalizer(finalizer)
	switch {
	case deleted && lifecycle.DecideMirrored(v.facts(finalizer)).Reason == lifecycle.MirrorLost:
		return release
	case deleted && v.wanted.Real.DeletionTimestamp == nil:
		return judge
	case v.frozen:
		return leave
	case v.wanted == nil && v.stamp.UID == "":
		return release // Anybody may have put the label there.
	case !v.showsReal():
		return remove
	case !v.rightlyOwned():
		return reown
	case !deleted && held && v.wanted.Real.DeletionTimestamp != nil:
		return terminate
	}
	return update
}

func (v view) facts(finalizer string) lifecycle.MirrorFacts {
	f := lifecycle.MirrorFacts{Held: v.mirror.HasFinalizer(finalizer), Same: v.showsReal() && v.rightlyOwned(), Keep: lifecycle.NotKept}
	if f.Same && v.wanted.Key.Resource == kube.Claims {
		// The tenant's word may not have reached the real claim yet.
		f.Keep = max(lifecycle.ReadKeep(v.mirror.Annotations), lifecycle.ReadKeep(v.wanted.Real.Annotations))
	}
	return f
}

func (v view) showsReal() bool { return v.wanted != nil && v.stamp.UID == v.wanted.Real.UID }

// rightlyOwned allows no other owner beside none, since the garbage collector would follow it.
func (v view) rightlyOwned() bool {
	if v.owner.Object == nil {
		return len(v.mirror.OwnerReferences) == 0
	}
	return controllerOf(v.mirror.Object) == v.owner.UID
}

func controllerOf(object *kube.Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return owner.UID
	}
	return ""
}
