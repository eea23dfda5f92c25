package spec

import (
	"cmp"
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// sync carries out what package lifecycle decides for a source.
func (c *Controller) sync(ctx context.Context, v fate.Verdict) error {
	source := v.Source
	if v.Facts.Wanted() {
		var err error
		if v, err = c.hold(ctx, v); err != nil {
			return err
		}
	}
	var err error
	if v.Facts.Wanted() {
		err = c.checkAllowance(source, v.Copy)
	}
	if err == nil {
		err = c.askForShare(source.Key, c.settle(ctx, v))
	}
	// No apply has carried the annotation down, and the source may be gone before one does.
	if (v.Reason == lifecycle.EditsPaused || err != nil) && v.Facts.Wanted() && v.Facts.Copy == lifecycle.Own && v.Facts.Keep == lifecycle.Kept {
		return cmp.Or(c.judge.MarkKept(ctx, v), err)
	}
	if err == nil && v.Facts.Wanted() && v.Facts.Progress < lifecycle.Finished {
		return c.hiddenReference(source)
	}
	return err
}

// settle makes the live reads that a verdict needs, and acts on it.
func (c *Controller) settle(ctx context.Context, v fate.Verdict) error {
	if v.Reason == lifecycle.SourceReplaced {
		return errPredecessor // The sweep takes that one past the deletion guard.
	}
	v, err := c.judge.Settle(ctx, v)
	if err != nil {
		return err
	}
	return c.act(ctx, v)
}

func (c *Controller) look(source upstream.Source) fate.Verdict {
	v := c.judge.LookAt(source)
	if c.seen.get(source).started {
		return v.With(func(f *lifecycle.Facts) { f.Progress = max(f.Progress, lifecycle.Started) })
	}
	return v
}

// hold puts the finalizer on before anything else is done for a source.
func (c *Controller) hold(ctx context.Context, v fate.Verdict) (fate.Verdict, error) {
	if errors.Is(v.CopyErr, downstream.ErrNotListed) && !isLasting(v.CopyErr) {
		return v, v.CopyErr
	}
	// Even a source that cannot be applied gets it: kcp v0.11 takes a status only from a finalizer's holder.
	held, err := c.judge.KCP.Hold(ctx, v.Source)
	if err != nil {
		return v, fromKCP(err)
	}
	if held.Object != v.Source.Object {
		// The answer may be of a later version than the one that we judged.
		if v = c.look(held); !v.Facts.Wanted() {
			return v, fromKCP(upstream.ErrStale)
		}
	}
	return v, v.CopyErr
}

func (c *Controller) act(ctx context.Context, v fate.Verdict) error {
	switch v.Action {
	case lifecycle.Apply:
		return c.syncDown(ctx, v)
	case lifecycle.Delete:
		return c.delete(ctx, v)
	case lifecycle.Keep:
		if err := c.judge.MarkKept(ctx, v); err != nil {
			return err
		}
		return c.release(ctx, v.Source)
	case lifecycle.Release:
		return c.release(ctx, v.Source)
	case lifecycle.End:
		klog.FromContext(ctx).V(2).Info("Deleting a source", "object", v.Key.String(), "cause", v.Reason)
		return fromKCP(v.Source.Delete(ctx))
	default:
		return c.explain(v)
	}
}

// delete leaves the finalizer on. It goes in a later turn, once the cluster confirms that the copy is gone.
func (c *Controller) delete(ctx context.Context, v fate.Verdict) error {
	if err := c.judge.Delete(ctx, v, c.propagation(c.seen.get(v.Source).policy, v)); err != nil {
		return err
	}
	return errDeleting
}

// propagation passes the tenant's choice on. It makes no orphans that tenants could not see or delete, except to save data.
func (c *Controller) propagation(asked metav1.DeletionPropagation, v fate.Verdict) metav1.DeletionPropagation {
	shown := func(resource schema.GroupResource) bool {
		return c.judge.KCP.Capabilities().Mirrors && c.config.Sources.Copied(resource)
	}
	visible := translate.RunsPods(v.Key.Resource) && shown(kube.Pods) &&
		(v.Key.Resource != kube.Deployments || shown(kube.ReplicaSets)) && (v.Key.Resource != kube.CronJobs || shown(kube.Jobs))
	if asked == metav1.DeletePropagationForeground || asked == metav1.DeletePropagationOrphan && (visible || ownsClaims(v)) {
		return asked
	}
	return metav1.DeletePropagationBackground
}

func ownsClaims(v fate.Verdict) bool {
	if v.Key.Resource != kube.StatefulSets {
		return false
	}
	retention := kube.Field[appsv1.StatefulSetSpec](v.Copy, "spec").PersistentVolumeClaimRetentionPolicy
	return retention != nil && retention.WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

func (c *Controller) release(ctx context.Context, source upstream.Source) error {
	err := source.RemoveFinalizer(ctx, c.finalizer)
	if status, _ := kube.StatusOf(err); retry.Classify(err) == retry.NotFound && status.Details.Kind == kube.Namespaces.Resource {
		return errNamespaceGone
	}
	return cmp.Or(fromKCP(err), errNotOurs)
}

// explain says what a lifecycle.Wait means for the tenant and the queue.
func (c *Controller) explain(v fate.Verdict) error {
	switch v.Reason {
	case lifecycle.EditsPaused, lifecycle.AlreadyFinished:
		return nil
	case lifecycle.CopyTerminating:
		if awaitsItsPods(v.Copy) {
			return retry.Later(patience)
		}
		return terminating(v.Copy)
	case lifecycle.EvictedByFault:
		return retry.Later(evictionRecheck)
	case lifecycle.DetachUnreadable:
		return waitingFor{reason: "BadSetting", poll: patience, message: string(v.Reason) + "; its operator can see why on the SyncTarget"}
	case lifecycle.NotPlaced:
		if v.Facts.Proof == lifecycle.Confirmed {
			return errRemovalUnconfirmed
		}
	case lifecycle.ClaimNotAccepted:
		if !v.Facts.Released {
			return c.claimNotAccepted(v.Key, kube.Namespaces, "the copy is left as it is")
		}
	default:
	}
	if course := v.Facts.Course(); v.CopyErr != nil && !v.Facts.Released && (course == lifecycle.Ending || course == lifecycle.Leaving) {
		return v.CopyErr
	}
	return errNotOurs
}
