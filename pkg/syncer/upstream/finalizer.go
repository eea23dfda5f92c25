package upstream

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// finalizerPatch replaces the whole list, so it holds only for the version that was read.
func (s Source) finalizerPatch(finalizers []string) kube.Map {
	return kube.Map{"metadata": kube.Map{"resourceVersion": s.ResourceVersion, "finalizers": finalizers}}
}

// AddFinalizer returns the source with the finalizer on it.
func (s Source) AddFinalizer(ctx context.Context, finalizer string) (Source, error) {
	return s.AddFinalizerWith(ctx, finalizer, nil)
}

// AddFinalizerWith tries to set annotations in the same write. The finalizer never waits for them.
func (s Source) AddFinalizerWith(ctx context.Context, finalizer string, annotations map[string]string) (Source, error) {
	if s.HasFinalizer(finalizer) {
		return s, nil
	}
	finalizers := append(slices.Clone(s.Finalizers), finalizer)
	patch := s.finalizerPatch(finalizers)
	if len(annotations) > 0 {
		patch["metadata"].(kube.Map)["annotations"] = annotations
	}
	held, err := s.patch(ctx, patch, true)
	switch class := retry.Classify(err); {
	case class == retry.Conflict:
		return s.replaceFinalizers(ctx, finalizers)
	case class == retry.Rejected && len(annotations) > 0:
		return s.AddFinalizer(ctx, finalizer)
	}
	return held, err
}

// replaceFinalizers holds for any version of the source that has the finalizers
// we saw and is not leaving. A source that is edited faster than a busy kcp
// answers would otherwise never be synced. It costs kcp more, so it is not the first try.
func (s Source) replaceFinalizers(ctx context.Context, finalizers []string) (Source, error) {
	answer, err := s.Shard.send(ctx, "update", s.Key, true, func(ref kube.Ref, _ resourcemapper.Mapping) (*kube.Object, error) {
		return kube.PatchSteps(ctx, s.Shard.router.Client, ref,
			kube.Step{Op: "test", Path: "/metadata/uid", Value: s.UID},
			kube.Step{Op: "test", Path: "/metadata/deletionTimestamp"},
			kube.Step{Op: "test", Path: "/metadata/finalizers", Value: s.Finalizers},
			kube.Step{Op: "add", Path: "/metadata/finalizers", Value: finalizers})
	})
	if retry.Classify(err) == retry.Rejected {
		return answer, ErrStale // A real refusal will be met again by the plain patch.
	}
	return answer, err
}

// RemoveFinalizer takes off that finalizer and no other.
func (s Source) RemoveFinalizer(ctx context.Context, finalizer string) error {
	if !s.HasFinalizer(finalizer) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(s.Finalizers), func(f string) bool { return f == finalizer })
	patch := s.finalizerPatch(others)
	if s.DeletionTimestamp == nil && s.DeletionGracePeriodSeconds != nil {
		// Only kcp v0.11 hides a deletion, and it lets go of an object only if our request admits to one.
		patch["metadata"].(kube.Map)["deletionTimestamp"] = metav1.Now()
	}
	// The answer is not recorded: it may be of an object that no longer exists or that we may no longer see.
	_, err := s.patch(ctx, patch, false)
	return err
}

// RemoveMirror takes the finalizer off first, so that no syncer can read the deletion as a tenant's request to restart a pod.
func (s Source) RemoveMirror(ctx context.Context, finalizer string) error {
	if err := s.RemoveFinalizer(ctx, finalizer); err != nil || s.DeletionTimestamp != nil {
		return err
	}
	return s.Delete(ctx)
}
