package fate

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Delete carries out a lifecycle.Delete, and refuses any other decision.
func (j Judge) Delete(ctx context.Context, v Verdict, policy metav1.DeletionPropagation) error {
	if v.Action != lifecycle.Delete {
		return fmt.Errorf("not deleting %s, since %s", v.Key, v.Reason)
	}
	if v.Key.Resource == kube.Namespaces {
		return j.deleteNamespace(ctx, v)
	}
	pinned := metav1.Preconditions{UID: &v.Copy.UID}
	if v.Source.Object == nil || v.Facts.Copy == lifecycle.Earlier {
		pinned.ResourceVersion = &v.Copy.ResourceVersion // A new source may be taking it over.
	}
	request := resourcemapper.Request{Operation: "delete", Key: v.Key, Version: v.Copy.GroupVersionKind().Version}
	err := j.Cluster.Do(ctx, request, func(client kube.Client, ref kube.Ref) error { return kube.DeleteIf(ctx, client, ref, pinned, policy) })
	if retry.Classify(err) == retry.NotFound {
		return nil
	}
	if err == nil {
		metrics.Deleted.WithLabelValues(cause(v.Reason)).Inc()
		klog.FromContext(ctx).V(2).Info("Deleted a copy", "object", v.Key.String(), "cause", v.Reason)
	}
	return err
}

// deleteNamespace first asks the cluster itself, since the caches know a kept copy only by its label and stamp.
func (j Judge) deleteNamespace(ctx context.Context, v Verdict) error {
	if found, err := j.Cluster.Holds(ctx, v.Key, isKept); err != nil || found {
		return cmp.Or(err, upstream.ErrStale)
	}
	klog.FromContext(ctx).V(2).Info("Deleting a namespace", "object", v.Key.String(), "namespace", v.Copy.Name, "cause", v.Reason)
	return j.Cluster.DeleteNamespace(ctx, v.Key, v.Copy)
}

func cause(reason lifecycle.Reason) string {
	switch reason {
	case lifecycle.SourceVanished, lifecycle.ShardUnlisted, lifecycle.SourceReplaced:
		return metrics.CauseVanished
	case lifecycle.Recreated:
		return metrics.CauseRecreated
	default:
		return metrics.CauseSource
	}
}

// MarkKept records on the copy that it is kept, for when its source is gone.
func (j Judge) MarkKept(ctx context.Context, v Verdict) error {
	if lifecycle.ReadKeep(v.Copy.Annotations) == lifecycle.Kept {
		return nil
	}
	return j.Cluster.Annotate(ctx, v.Key, v.Copy, workload.AnnotationKeep, "true")
}
