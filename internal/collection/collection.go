// Package collection reads, writes and follows an API whose version is known in
// advance, as Go values. Its requests pass a Router, and its caches are watch feeds.
package collection

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
)

// Of is the objects of one API in one workspace or namespace. Those that are
// written must have their apiVersion and kind set.
type Of[T any] struct {
	Router *resourcemapper.Router
	// Ref has no name.
	Ref kube.Ref
}

// Get reads one object from the server.
func (c Of[T]) Get(ctx context.Context, name string) (*T, error) {
	return c.send(ctx, "get", name, func(ref kube.Ref) (*T, error) { return kube.Get[T](ctx, c.Router.Client, ref) })
}

// Create stores a new object and returns it as stored.
func (c Of[T]) Create(ctx context.Context, object metav1.Object) (*T, error) {
	return c.send(ctx, "create", object.GetName(), func(ref kube.Ref) (*T, error) {
		return kube.Create[T](ctx, c.Router.Client, ref, object)
	})
}

// Update replaces an object, unless it has changed since it was read, and returns it as stored.
func (c Of[T]) Update(ctx context.Context, object metav1.Object) (*T, error) {
	return c.send(ctx, "update", object.GetName(), func(ref kube.Ref) (*T, error) {
		return kube.Update[T](ctx, c.Router.Client, ref, object)
	})
}

// Merge is Update for those who may only patch. A field that the object lacks stays as it is stored.
func (c Of[T]) Merge(ctx context.Context, object metav1.Object) (*T, error) {
	return c.send(ctx, "patch", object.GetName(), func(ref kube.Ref) (*T, error) {
		return kube.Patch[T](ctx, c.Router.Client, ref, object)
	})
}

// Delete removes exactly this object, never a later one of the same name.
func (c Of[T]) Delete(ctx context.Context, object metav1.Object) error {
	_, err := c.send(ctx, "delete", object.GetName(), func(ref kube.Ref) (*T, error) {
		return nil, kube.Delete(ctx, c.Router.Client, ref, object.GetUID())
	})
	return err
}

func (c Of[T]) send(ctx context.Context, operation, name string, request func(kube.Ref) (*T, error)) (answer *T, err error) {
	ref := c.Ref
	ref.Name = name
	err = c.Router.DoAt(ctx, operation, ref, func() (err error) {
		answer, err = request(ref)
		return err
	})
	return answer, err
}
