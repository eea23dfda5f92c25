package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"
)

const (
	fieldManager = "kubectl-kcp-workload"
	pollInterval = 500 * time.Millisecond
)

// client reads and writes one resource as values of T. T need not have all of
// the kind's fields, since no write here replaces a whole object.
type client[T any] struct{ resource dynamic.ResourceInterface }

func clientFor[T any](w *workspace, resource schema.GroupVersionResource, namespace string) client[T] {
	return client[T]{w.dynamic.Resource(resource).Namespace(namespace)}
}

func (c client[T]) get(ctx context.Context, name string) (*T, error) {
	return decode[T](c.resource.Get(ctx, name, metav1.GetOptions{}))
}

func (c client[T]) list(ctx context.Context) ([]*T, error) {
	list, err := c.resource.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	items := make([]*T, len(list.Items))
	for i := range list.Items {
		if items[i], err = decode[T](&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func (c client[T]) create(ctx context.Context, object *T) (*T, error) {
	body, err := encode(object)
	if err != nil {
		return nil, err
	}
	return decode[T](c.resource.Create(ctx, body, metav1.CreateOptions{FieldManager: fieldManager}))
}

// apply creates the object, or sets the fields that it has.
func (c client[T]) apply(ctx context.Context, object *T) error {
	body, err := encode(object)
	if err != nil {
		return err
	}
	if _, err := c.resource.Apply(ctx, body.GetName(), body, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return fmt.Errorf("applying %s %s: %w", body.GetKind(), body.GetName(), err)
	}
	return nil
}

// fields is part of a JSON merge patch, in which nil removes a field.
type fields map[string]any

func (c client[T]) patch(ctx context.Context, name string, patch fields, subresource ...string) (*T, error) {
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return decode[T](c.resource.Patch(ctx, name, types.MergePatchType, data, metav1.PatchOptions{FieldManager: fieldManager}, subresource...))
}

// remove deletes an object if it is there, and if uid is empty or its own.
func (c client[T]) remove(ctx context.Context, name string, uid types.UID) error {
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	if uid != "" {
		options.Preconditions = &metav1.Preconditions{UID: &uid}
	}
	return ignoreNotFound(c.resource.Delete(ctx, name, options))
}

// encode leaves out the status, which is never ours to write.
func encode[T any](object *T) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	delete(content, "status")
	return &unstructured.Unstructured{Object: content}, err
}

func decode[T any](object *unstructured.Unstructured, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	result := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, result); err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return result, nil
}

// each lists in pages, so that a large location need not fit in memory.
func (w *workspace) each(ctx context.Context, resource schema.GroupVersionResource, namespace string, options metav1.ListOptions, visit func(*unstructured.Unstructured)) error {
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return w.dynamic.Resource(resource).Namespace(namespace).List(ctx, options)
	})
	return list.EachListItem(ctx, options, func(item runtime.Object) error {
		if object, ok := item.(*unstructured.Unstructured); ok {
			visit(object)
		}
		return nil
	})
}

// find is get for an object that may be missing, which gives nil.
func (c client[T]) find(ctx context.Context, name string) (*T, error) {
	object, err := c.get(ctx, name)
	return object, ignoreNotFound(err)
}

// fetch reads a discovery document.
func fetch[T any](ctx context.Context, w *workspace, path string) (*T, error) {
	result := w.discovery.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw() // Its error was checked above, in a better form.
	document := new(T)
	if err := json.Unmarshal(data, document); err != nil {
		return nil, fmt.Errorf("the answer to %s is not that of an API server: %w", path, err)
	}
	return document, nil
}

// resources returns what the workspace serves, each resource at its preferred
// version. With an error, it still returns what the healthy groups serve.
func (w *workspace) resources(ctx context.Context) (map[schema.GroupResource]metav1.APIResource, error) {
	groups, err := fetch[metav1.APIGroupList](ctx, w, "/apis")
	if err != nil {
		return nil, err
	}
	paths := map[schema.GroupVersion]string{{Version: "v1"}: "/api/v1"}
	order := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			paths[gv], order = "/apis/"+gv.String(), append(order, gv)
		}
	}
	served := map[schema.GroupResource]metav1.APIResource{}
	var errs []error
	for _, gv := range order {
		list, err := fetch[metav1.APIResourceList](ctx, w, paths[gv])
		if err != nil {
			if !apierrors.IsNotFound(err) {
				errs = append(errs, fmt.Errorf("%s: %w", gv, err))
			}
			continue
		}
		for _, resource := range list.APIResources {
			key := schema.GroupResource{Group: gv.Group, Resource: resource.Name}
			if _, seen := served[key]; !seen {
				resource.Group, resource.Version = gv.Group, gv.Version
				served[key] = resource
			}
		}
	}
	return served, errors.Join(errs...)
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// await polls until check names nothing that is still missing. Each new reason
// is shown once, after a moment, so that short waits stay quiet.
func (c console) await(ctx context.Context, timeout time.Duration, check func() (missing string, err error)) error {
	var shown string
	for start := time.Now(); ; {
		missing, err := check()
		if isPassing(err) && ctx.Err() == nil {
			missing, err = "kcp to answer: "+err.Error(), nil
		}
		if err != nil || missing == "" {
			return err
		}
		if time.Since(start) >= timeout {
			return fmt.Errorf("gave up after %s waiting for %s", timeout, missing)
		}
		if missing != shown && time.Since(start) > 2*pollInterval {
			c.notef("Waiting for %s", missing)
			shown = missing
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("interrupted while waiting for %s", missing)
		case <-time.After(pollInterval):
		}
	}
}

// isPassing reports whether an error is the network's or an unwell server's.
func isPassing(err error) bool {
	var network interface{ Timeout() bool }
	return errors.As(err, &network) || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) ||
		apierrors.IsInternalError(err) || apierrors.IsTimeout(err)
}
