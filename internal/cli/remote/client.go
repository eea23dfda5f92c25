package remote

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

const fieldManager = "kubectl-kcp-workload"

// Client reads and writes one resource as values of T. T need not have all of
// the kind's fields, since no write here replaces a whole object.
type Client[T any] struct{ resource dynamic.ResourceInterface }

// ClientFor returns a client for a namespace or, if that is empty, for all.
func ClientFor[T any](api *API, resource schema.GroupVersionResource, namespace string) Client[T] {
	return Client[T]{api.Dynamic.Resource(resource).Namespace(namespace)}
}

// Get reads one object.
func (c Client[T]) Get(ctx context.Context, name string) (*T, error) {
	return Decode[T](c.resource.Get(ctx, name, metav1.GetOptions{}))
}

// List reads every object.
func (c Client[T]) List(ctx context.Context) ([]*T, error) {
	list, err := c.resource.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	items := make([]*T, len(list.Items))
	for i := range list.Items {
		if items[i], err = Decode[T](&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Create adds an object.
func (c Client[T]) Create(ctx context.Context, object *T) (*T, error) {
	body, err := encode(object)
	if err != nil {
		return nil, err
	}
	return Decode[T](c.resource.Create(ctx, body, metav1.CreateOptions{FieldManager: fieldManager}))
}

// Apply creates the object, or sets the fields that it has.
func (c Client[T]) Apply(ctx context.Context, object *T) error {
	body, err := encode(object)
	if err != nil {
		return err
	}
	if _, err := c.resource.Apply(ctx, body.GetName(), body, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return fmt.Errorf("applying %s %s: %w", body.GetKind(), body.GetName(), err)
	}
	return nil
}

// Fields is part of a JSON merge patch, in which nil removes a field.
type Fields map[string]any

// Patch sends a merge patch.
func (c Client[T]) Patch(ctx context.Context, name string, patch Fields, subresource ...string) (*T, error) {
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return Decode[T](c.resource.Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: fieldManager}, subresource...))
}

// Remove deletes an object if it is there, and if uid is empty or its own.
func (c Client[T]) Remove(ctx context.Context, name string, uid types.UID) error {
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	return IgnoreNotFound(c.resource.Delete(ctx, name, options))
}

// encode leaves out the status, which is never ours to write.
func encode[T any](object *T) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	delete(content, "status")
	return &unstructured.Unstructured{Object: content}, err
}

// Decode converts the results of a dynamic client.
func Decode[T any](object *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	result := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return result, nil
}

// Find is Get for an object that may be missing, which gives nil.
func (c Client[T]) Find(ctx context.Context, name string) (*T, error) {
	object, err := c.Get(ctx, name)
	return object, IgnoreNotFound(err)
}

// TypeMeta returns the type of a resource's objects.
func TypeMeta(resource schema.GroupVersionResource, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: resource.GroupVersion().String(), Kind: kind}
}
