package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
)

var mirroredResources = []schema.GroupVersionResource{
	corev1.SchemeGroupVersion.WithResource("pods"), appsv1.SchemeGroupVersion.WithResource("replicasets"), batchv1.SchemeGroupVersion.WithResource("jobs"),
}

// removeMirrors deletes what a syncer has left of its mirrors, which would show tenants pods that nobody follows.
func (w *workspace) removeMirrors(ctx context.Context, id workload.Identity) error {
	endpoints, err := w.endpoints(ctx, id)
	errs := []error{err}
	for _, endpoint := range endpoints {
		for _, resource := range mirroredResources {
			errs = append(errs, w.removeMirrorsAt(ctx, endpoint, resource, id))
		}
	}
	return errors.Join(errs...)
}

func (w *workspace) removeMirrorsAt(ctx context.Context, endpoint string, resource schema.GroupVersionResource, id workload.Identity) error {
	all, err := w.at(endpoint + "/clusters/*")
	if err != nil {
		return err
	}
	objects, err := clientFor[metav1.PartialObjectMetadata](all, resource, "").list(ctx)
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("looking for mirrors among %s: %w", resource.Resource, err)
	}
	var errs []error
	for _, object := range objects {
		held := heldObject{
			resource: resource, via: w, endpoint: endpoint,
			cluster: object.Annotations[workload.AnnotationCluster], namespace: object.Namespace, name: object.Name,
		}
		// With the finalizer off first, a syncer that still runs cannot take this for a request to restart a pod.
		if slices.Contains(object.Finalizers, id.MirrorFinalizer()) {
			if err := held.release(ctx, id.MirrorFinalizer()); err != nil {
				errs = append(errs, err)
				continue
			}
		}
		stamp, _ := workload.MirrorStampOf(object.Kind, object)
		if stamp.Target == id.Key() && stamp.UID != "" && !slices.Contains(object.Finalizers, id.Finalizer()) {
			errs = append(errs, held.remove(ctx, object.UID))
		}
	}
	return errors.Join(errs...)
}

func (o heldObject) remove(ctx context.Context, uid types.UID) error {
	tenant, err := o.via.at(o.endpoint + "/clusters/" + url.PathEscape(o.cluster))
	if err != nil {
		return err
	}
	if err := clientFor[metav1.PartialObjectMetadata](tenant, o.resource, o.namespace).remove(ctx, o.name, uid); err != nil {
		return fmt.Errorf("deleting the mirror %s: %w", o, err)
	}
	return nil
}
