package cli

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
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// heldObject is a tenant's object that carries a target's finalizer.
type heldObject struct {
	resource                 schema.GroupVersionResource
	cluster, namespace, name string
	// endpoint is the virtual workspace that showed it, and via has the credentials for that.
	via      *workspace
	endpoint string
}

func (o heldObject) String() string {
	return fmt.Sprintf("%s %s in logical cluster %s", o.resource.GroupResource(), path.Join(o.namespace, o.name), o.cluster)
}

// findHeld looks through every tenant's objects, by way of the virtual
// workspaces, so that the operator needs no access to the tenants' own.
func (w *workspace) findHeld(ctx context.Context, id workload.Identity) ([]heldObject, error) {
	endpoints, err := w.endpoints(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("finding the virtual workspaces: %w", err)
	}
	var held []heldObject
	for _, endpoint := range endpoints {
		found, err := w.findHeldAt(ctx, endpoint, id.Finalizer())
		if err != nil {
			return nil, fmt.Errorf("looking for finalizers at %s: %w", endpoint, err)
		}
		held = append(held, found...)
	}
	slices.SortFunc(held, func(a, b heldObject) int { return strings.Compare(a.String(), b.String()) })
	return held, nil
}

// endpoints returns one virtual workspace URL for each shard.
func (w *workspace) endpoints(ctx context.Context, id workload.Identity) (urls []string, err error) {
	if w.legacy {
		target, err := w.targets().get(ctx, id.Name)
		if err != nil {
			return nil, ignoreNotFound(err)
		}
		for _, virtual := range target.Status.VirtualWorkspaces {
			urls = append(urls, virtual.SyncerURL)
		}
		return urls, nil
	}
	export, err := w.exports().get(ctx, exportName)
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	endpoints := export.Status.VirtualWorkspaces
	slice, err := clientFor[endpointSlice](w, endpointSliceResource, "").get(ctx, exportName)
	if err == nil {
		endpoints = append(endpoints, slice.Status.Endpoints...)
	}
	for _, endpoint := range endpoints {
		urls = append(urls, endpoint.URL)
	}
	return sortedSet(urls), ignoreNotFound(err)
}

func (w *workspace) findHeldAt(ctx context.Context, endpoint, finalizer string) (held []heldObject, err error) {
	err = w.eachFinalizable(ctx, endpoint, func(resource schema.GroupVersionResource, object *unstructured.Unstructured) {
		if slices.Contains(object.GetFinalizers(), finalizer) {
			held = append(held, heldObject{
				resource: resource, via: w, endpoint: endpoint,
				cluster: object.GetAnnotations()[workload.AnnotationCluster], namespace: object.GetNamespace(), name: object.GetName(),
			})
		}
	})
	return held, err
}

// eachFinalizable visits every object of one virtual workspace that a syncer could have put its finalizer on.
func (w *workspace) eachFinalizable(ctx context.Context, endpoint string, visit func(schema.GroupVersionResource, *unstructured.Unstructured)) error {
	all, err := w.at(endpoint + "/clusters/*")
	if err != nil {
		return err
	}
	served, err := all.resources(ctx)
	if err != nil {
		return ignoreNotFound(err)
	}
	for _, resource := range served {
		claimed := !w.legacy && slices.ContainsFunc(w.exportClaims(true), func(c claim) bool { return c.Group == resource.Group && c.Resource == resource.Name })
		if claimed || strings.Contains(resource.Name, "/") || resource.Group == apisGroup {
			continue
		}
		err := all.each(ctx, versioned(resource), "", metav1.ListOptions{}, func(object *unstructured.Unstructured) { visit(versioned(resource), object) })
		// A shard on which no workspace has bound the API answers 404.
		if ignoreNotFound(err) != nil {
			return fmt.Errorf("listing %s: %w", resource.Name, err)
		}
	}
	return nil
}

// release takes one finalizer off the object, and leaves all others.
func (o heldObject) release(ctx context.Context, finalizer string) error {
	tenant, err := o.via.at(o.endpoint + "/clusters/" + url.PathEscape(o.cluster))
	if err != nil {
		return err
	}
	objects := clientFor[metav1.PartialObjectMetadata](tenant, o.resource, o.namespace)
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := objects.get(ctx, o.name)
		if err != nil || !slices.Contains(object.Finalizers, finalizer) {
			return err
		}
		others := slices.DeleteFunc(object.Finalizers, func(f string) bool { return f == finalizer })
		_, err = objects.patch(ctx, o.name, fields{"metadata": fields{"resourceVersion": object.ResourceVersion, "finalizers": others}})
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("releasing %s: %w", o, err)
	}
	return nil
}
