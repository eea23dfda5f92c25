package mirror

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

func (c *Controller) act(ctx context.Context, what action, v view) (err error) {
	switch what {
	case create:
		return c.create(ctx, v)
	case update:
		return c.update(ctx, v)
	case reown:
		return c.reown(ctx, v)
	case judge:
		return c.deleteIfAsked(ctx, v)
	case terminate:
		err = v.mirror.Delete(ctx)
	case release:
		err = v.mirror.RemoveFinalizer(ctx, c.finalizer)
	case remove:
		err = v.mirror.RemoveMirror(ctx, c.finalizer)
	}
	if retry.Classify(err) == retry.NotFound {
		return nil // If it is there after all, its next event brings us back.
	}
	return err
}

func (v view) real() downstream.Member {
	return downstream.Member{Object: v.wanted.Real, Key: v.wanted.Key}
}

func (v view) ownerReferences() []metav1.OwnerReference {
	if v.owner.Object == nil {
		return nil
	}
	return []metav1.OwnerReference{*metav1.NewControllerRef(v.owner, v.owner.GroupVersionKind())}
}

// opening is how long the new mirror of a pod or workload waits for its status. The cluster writes several in the first moments.
const opening = 250 * time.Millisecond

// unscheduled reports whether the scheduler has yet to look at a pod. That takes it a moment, and the node would cost the mirror another write.
func unscheduled(key kube.Key, real *kube.Object) bool {
	return key.Resource == kube.Pods && kube.Field[corev1.PodSpec](real, "spec").NodeName == "" &&
		len(kube.Field[corev1.PodStatus](real, "status").Conditions) == 0
}

func (c *Controller) create(ctx context.Context, v view) error {
	key, real := v.wanted.Key, v.wanted.Real
	if unscheduled(key, real) {
		if wait := c.newPods.Take(key); wait > 0 {
			return retry.Later(wait)
		}
	}
	if wait := c.pacer.Take(key); wait > 0 {
		return retry.Later(wait)
	}
	object := v.wanted.Object()
	object["apiVersion"], object["kind"] = real.APIVersion, real.Kind
	metadata := object["metadata"].(kube.Map)
	metadata["name"], metadata["generateName"], metadata["ownerReferences"] = key.Name, real.GenerateName, v.ownerReferences()
	if v.deletable {
		metadata["finalizers"] = []string{c.finalizer}
	}
	created, err := createPastQuotas(ctx, v.shard, key, object)
	if err != nil {
		return err
	}
	if translate.RunsPods(key.Resource) {
		c.pacer.Hold(key, opening)
		return retry.Later(opening)
	}
	return c.writeStatus(ctx, v, created)
}

func (c *Controller) update(ctx context.Context, v view) (err error) {
	mirror := v.mirror
	if mirror.Oversize {
		return nil
	}
	patch := v.wanted.Patch(mirror.Object)
	unheld := v.deletable && mirror.DeletionTimestamp == nil && !mirror.HasFinalizer(c.finalizer)
	if len(patch) == 0 && !unheld && len(v.wanted.StatusPatch(mirror.Object)) == 0 {
		return nil
	}
	if wait := c.pacer.Take(mirror.Key); wait > 0 {
		return retry.Later(wait)
	}
	if err := c.passOnEdits(ctx, v); err != nil {
		return err
	}
	if patch = v.wanted.Patch(mirror.Object); len(patch) > 0 {
		// An edit that we have yet to see must not be undone.
		mirror, err = mirror.Patch(ctx, kube.IfUnchanged(patch, mirror.Object))
		if retry.Classify(err) == retry.Conflict && v.wanted.Refusal != nil && *v.wanted.Refusal == "" {
			// If that edit takes back the one just passed on, it would look like none.
			_, failed := v.mirror.Patch(ctx, v.wanted.Acknowledgement(v.mirror.Object))
			return cmp.Or(failed, err)
		}
		if err != nil {
			return err
		}
	}
	if unheld {
		if mirror, err = mirror.AddFinalizer(ctx, c.finalizer); err != nil {
			return err
		}
	}
	return c.writeStatus(ctx, v, mirror)
}

// passOnEdits leaves in the view the real object as it then is, and the cluster's refusal if there was one.
func (c *Controller) passOnEdits(ctx context.Context, v view) (err error) {
	patch, resize := v.wanted.Edits(v.mirror.Object)
	if len(patch)+len(resize) == 0 {
		return nil
	}
	if len(resize) > 0 {
		err = c.config.Cluster.Resize(ctx, v.real(), resize)
	}
	var real *kube.Object
	if err == nil {
		real, err = c.config.Children.Patch(ctx, v.real(), patch)
	}
	switch retry.Classify(err) {
	case retry.OK:
		v.wanted.Real, v.wanted.Refusal = real, new("")
	case retry.Rejected:
		v.wanted.Refusal = new("an edit was undone: " + translate.Message(translate.Concise(err), v.wanted.Key, nil, v.wanted.Real.Namespace))
	case retry.Forbidden, retry.RouteMissing:
		v.wanted.Refusal = new("an edit was undone: the cluster does not let its syncer make it; its operator can see why on the SyncTarget")
	default:
		return err
	}
	return nil
}

func (c *Controller) writeStatus(ctx context.Context, v view, mirror upstream.Source) (err error) {
	if gates := v.wanted.Gates(mirror.Object); len(gates) > 0 {
		// The pod's event brings us back. If the cluster refuses, the status below undoes the tenant's write.
		if err := c.config.Cluster.SetGates(ctx, v.real(), gates); retry.Classify(err) != retry.Forbidden && retry.Classify(err) != retry.Rejected {
			return err
		}
	}
	if patch := v.wanted.StatusPatch(mirror.Object); len(patch) > 0 {
		_, err = mirror.PatchStatusIfUnchanged(ctx, patch)
	}
	return err
}

// reown replaces a mirror whose old owner is going. The garbage collector may already have condemned it, and that would pass for a tenant's request.
func (c *Controller) reown(ctx context.Context, v view) error {
	for _, old := range v.mirror.OwnerReferences {
		resource, known := translate.PodKind(old.APIVersion, old.Kind)
		if !known {
			return c.act(ctx, remove, v)
		}
		live, found, err := v.shard.Read(ctx, v.mirror.Key.Sibling(resource, old.Name))
		if err != nil && retry.Classify(err) != retry.RouteMissing {
			return err
		}
		if !found || live.UID != old.UID || live.DeletionTimestamp != nil {
			return c.act(ctx, remove, v)
		}
	}
	if wait := c.pacer.Take(v.mirror.Key); wait > 0 {
		return retry.Later(wait)
	}
	_, err := v.mirror.Patch(ctx, kube.IfUnchanged(kube.Map{"metadata": kube.Map{"ownerReferences": v.ownerReferences()}}, v.mirror.Object))
	return err
}

func (c *Controller) deleteIfAsked(ctx context.Context, v view) (err error) {
	facts := v.facts(c.finalizer)
	facts.Held = facts.Held && v.deletable // A tenant can put our finalizer on any mirror.
	if lifecycle.DecideMirrored(facts).Needs == lifecycle.ReadKCP {
		if facts.Surroundings, err = c.judge.Surroundings(ctx, v.mirror, v.source, v.owner); err != nil {
			return err
		}
	}
	if decision := lifecycle.DecideMirrored(facts); decision.Action == lifecycle.Delete {
		return c.judge.DeleteMirrored(ctx, decision, v.real())
	}
	return c.act(ctx, release, v)
}
