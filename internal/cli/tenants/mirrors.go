package tenants

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// RemoveMirrors deletes what a syncer has left of its mirrors, which would show tenants pods that nobody follows.
func RemoveMirrors(ctx context.Context, w *kcp.Workspace, id workload.Identity) error {
	shards, err := Endpoints(ctx, w, id)
	errs := []error{err}
	for _, address := range shards {
		err := EachFinalizable(ctx, w, address, func(resource schema.GroupVersionResource, content *unstructured.Unstructured) {
			errs = append(errs, newObject(w, address, resource, content).removeIfMirror(ctx, id))
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("looking for mirrors at %s: %w", address, err))
		}
	}
	return errors.Join(errs...)
}

func (o Object) removeIfMirror(ctx context.Context, id workload.Identity) error {
	// With the finalizer off first, a syncer that still runs cannot take this for a request to restart a pod.
	if o.meta.HasFinalizer(id.MirrorFinalizer()) {
		if err := o.Release(ctx, id.MirrorFinalizer()); err != nil {
			return err
		}
	}
	if !isMirrorOf(o.meta, id) {
		return nil
	}
	tenant, err := o.workspace()
	if err != nil {
		return err
	}
	objects := remote.ClientFor[metav1.PartialObjectMetadata](tenant.API, o.resource, o.meta.Namespace)
	if err := objects.Remove(ctx, o.meta.Name, o.meta.UID); err != nil {
		return fmt.Errorf("deleting the mirror %s: %w", o, err)
	}
	return nil
}

// isMirrorOf also asks for what the syncer gives every mirror: the UID of what it shows, and its kind or an owner. By now a detach
// has released the sources, so their finalizers no longer tell them from mirrors whose markers they were given.
func isMirrorOf(object *kube.Object, id workload.Identity) bool {
	stamp, mirror := object.Mirror()
	return mirror && stamp.Target == id.Key() && stamp.UID != "" && (stamp.Kind != "" || metav1.GetControllerOfNoCopy(object) != nil)
}
