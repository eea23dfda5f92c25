// Package typed gives any JSON-encodable Go type a client and a watch cache,
// without the generated clientsets that kcp's kinds lack and that would
// enlarge the binary for the others.
//
// Deprecated: the syncer no longer uses it. Use client-go's dynamic client and informers.
package typed

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
)

// requestTimeout keeps a connection that has gone silent from holding a caller for ever.
const requestTimeout = 30 * time.Second

// Client reads and writes one resource as values of T. Objects that are
// written must have their apiVersion and kind set.
type Client[T any] struct {
	resource dynamic.ResourceInterface
}

// NewClient wraps a dynamic client.
func NewClient[T any](resource dynamic.ResourceInterface) Client[T] {
	return Client[T]{resource: resource}
}

// Get reads one object from the server.
func (c Client[T]) Get(ctx context.Context, name string) (*T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := c.resource.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return Decode[T](object)
}

// Create stores a new object and returns it as stored.
func (c Client[T]) Create(ctx context.Context, object *T) (*T, error) {
	return write(ctx, object, func(ctx context.Context, body *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.resource.Create(ctx, body, metav1.CreateOptions{})
	})
}

// Update replaces an object and returns it as stored.
func (c Client[T]) Update(ctx context.Context, object *T) (*T, error) {
	return write(ctx, object, func(ctx context.Context, body *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.resource.Update(ctx, body, metav1.UpdateOptions{})
	})
}

// Delete removes exactly this object, never a later namesake.
func (c Client[T]) Delete(ctx context.Context, object metav1.Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(object.GetUID())),
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
}

type request func(context.Context, *unstructured.Unstructured) (*unstructured.Unstructured, error)

func write[T any](ctx context.Context, object *T, send request) (*T, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", object, err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stored, err := send(ctx, &unstructured.Unstructured{Object: content})
	if err != nil {
		return nil, err
	}
	return Decode[T](stored)
}

// Decode converts an object to T, ignoring the fields that T lacks.
func Decode[T any](object *unstructured.Unstructured) (*T, error) {
	result := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return result, nil
}
