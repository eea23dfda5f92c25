// Package tenants reaches the tenants' objects through a location's virtual workspaces,
// so that an operator needs no access to the tenants' own workspaces.
package tenants

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Object is a tenant's object, as a virtual workspace has shown it.
type Object struct {
	resource schema.GroupVersionResource
	// meta has nothing but the kind and the metadata.
	meta *kube.Object
	// address is that of the virtual workspace, and via has the credentials for it.
	address string
	via     *kcp.Workspace
}

func newObject(via *kcp.Workspace, address string, resource schema.GroupVersionResource, content *unstructured.Unstructured) Object {
	return Object{resource: resource, address: address, via: via, meta: &kube.Object{
		Cluster:  content.GetAnnotations()[workload.AnnotationCluster],
		TypeMeta: metav1.TypeMeta{Kind: content.GetKind()},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: content.GetNamespace(), Name: content.GetName(), UID: content.GetUID(),
			Labels: content.GetLabels(), Annotations: content.GetAnnotations(), OwnerReferences: content.GetOwnerReferences(),
			Finalizers: content.GetFinalizers(), DeletionTimestamp: content.GetDeletionTimestamp(),
			DeletionGracePeriodSeconds: content.GetDeletionGracePeriodSeconds(),
		},
	}}
}

func (o Object) String() string {
	return fmt.Sprintf("%s %s in logical cluster %s", o.resource.GroupResource(), path.Join(o.meta.Namespace, o.meta.Name), o.meta.Cluster)
}

// workspace returns the tenant's workspace, as far as the virtual workspace shows it.
func (o Object) workspace() (*kcp.Workspace, error) {
	return o.via.At(o.address + "/clusters/" + url.PathEscape(o.meta.Cluster))
}

// FindHeld returns the tenants' objects that carry a target's finalizer.
func FindHeld(ctx context.Context, w *kcp.Workspace, id workload.Identity) ([]Object, error) {
	shards, err := Endpoints(ctx, w, id)
	if err != nil {
		return nil, fmt.Errorf("finding the virtual workspaces: %w", err)
	}
	var held []Object
	for _, address := range shards {
		found, err := findHeldAt(ctx, w, address, id.Finalizer())
		if err != nil {
			return nil, fmt.Errorf("looking for finalizers at %s: %w", address, err)
		}
		held = append(held, found...)
	}
	slices.SortFunc(held, func(a, b Object) int { return strings.Compare(a.String(), b.String()) })
	return held, nil
}

// Endpoints returns one virtual workspace URL for each shard.
func Endpoints(ctx context.Context, w *kcp.Workspace, id workload.Identity) (urls []string, err error) {
	if w.Can.SyncerWorkspaces {
		target, err := w.Targets().Get(ctx, id.Name)
		if err != nil {
			return nil, remote.IgnoreNotFound(err)
		}
		for _, virtual := range target.Status.VirtualWorkspaces {
			urls = append(urls, virtual.SyncerURL)
		}
		return urls, nil
	}
	export, err := w.Exports().Get(ctx, workload.ExportName)
	if err != nil {
		return nil, remote.IgnoreNotFound(err)
	}
	listed := export.Status.VirtualWorkspaces
	slice, err := remote.ClientFor[kcp.EndpointSlice](w.API, kcp.EndpointSliceResource, "").Get(ctx, workload.ExportName)
	if err == nil {
		listed = append(listed, slice.Status.Endpoints...)
	}
	for _, address := range listed {
		urls = append(urls, address.URL)
	}
	return sets.List(sets.New(urls...)), remote.IgnoreNotFound(err)
}

func findHeldAt(ctx context.Context, w *kcp.Workspace, address, finalizer string) (held []Object, err error) {
	err = EachFinalizable(ctx, w, address, func(resource schema.GroupVersionResource, object *unstructured.Unstructured) {
		if slices.Contains(object.GetFinalizers(), finalizer) {
			held = append(held, newObject(w, address, resource, object))
		}
	})
	return held, err
}

// EachFinalizable visits every object of one virtual workspace that a syncer could have put its finalizer on.
func EachFinalizable(
	ctx context.Context, w *kcp.Workspace, address string, visit func(schema.GroupVersionResource, *unstructured.Unstructured),
) error {
	all, err := w.At(address + "/clusters/*")
	if err != nil {
		return err
	}
	served, err := all.Resources(ctx)
	if err != nil {
		return remote.IgnoreNotFound(err)
	}
	for _, resource := range served {
		kind := remote.Versioned(resource).GroupResource()
		claimed := !w.Can.SyncerWorkspaces && (kind == kube.CoreEvents || slices.Contains(consent.Claimed[:], kind))
		if claimed || strings.Contains(resource.Name, "/") || resource.Group == capability.APIsGroup {
			continue
		}
		err := all.Each(ctx, remote.Versioned(resource), "", metav1.ListOptions{}, func(object *unstructured.Unstructured) {
			visit(remote.Versioned(resource), object)
		})
		// A shard on which no workspace has bound the API answers 404.
		if remote.IgnoreNotFound(err) != nil {
			return fmt.Errorf("listing %s: %w", resource.Name, err)
		}
	}
	return nil
}

// Release takes one finalizer off the object, and leaves all others.
func (o Object) Release(ctx context.Context, finalizer string) error {
	tenant, err := o.workspace()
	if err != nil {
		return err
	}
	err = o.removeFinalizer(ctx, tenant, finalizer)
	if o.lacksNamespace(err) {
		if err := o.inRestoredNamespace(ctx, tenant, func() error { return o.removeFinalizer(ctx, tenant, finalizer) }); err != nil {
			return fmt.Errorf("%s has outlived its namespace, which cannot be restored from here: %w\nTo free it, %s", o, err, o.HowToFree())
		}
		return nil
	}
	if err != nil {
		return fmt.Errorf("releasing %s: %w", o, err)
	}
	return nil
}

func (o Object) removeFinalizer(ctx context.Context, tenant *kcp.Workspace, finalizer string) error {
	objects := remote.ClientFor[metav1.PartialObjectMetadata](tenant.API, o.resource, o.meta.Namespace)
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := objects.Get(ctx, o.meta.Name)
		if err != nil || !slices.Contains(object.Finalizers, finalizer) {
			return err
		}
		others := slices.DeleteFunc(object.Finalizers, func(f string) bool { return f == finalizer })
		metadata := remote.Fields{"resourceVersion": object.ResourceVersion, "finalizers": others}
		_, err = objects.Patch(ctx, o.meta.Name, remote.Fields{"metadata": metadata})
		return err
	})
	// Any other 404 is about its namespace or its API, and leaves the finalizer on.
	if o.isGone(err) {
		return nil
	}
	return err
}

func (o Object) isGone(err error) bool {
	status, _ := kube.StatusOf(err)
	return apierrors.IsNotFound(err) && status.Details != nil && status.Details.Name == o.meta.Name &&
		!remote.IsRouteMissing(err) && !o.lacksNamespace(err)
}
