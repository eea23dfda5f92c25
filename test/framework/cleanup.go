package framework

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"

	"github.com/syncer/syncer/test/framework/servers"
)

// cleanUp removes what the test left on the servers of `make servers`. A run's own are
// soon replaced, which costs less. Tests break things on purpose, so a failure is only logged.
func (e *Env) cleanUp() {
	if !run.attached {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var errs []error
	for _, target := range e.targets {
		if !target.Cluster.private {
			errs = append(errs, target.removeDownstream(ctx))
		}
	}
	if !e.privateKCP {
		root := e.Root().Dynamic.Resource(servers.Workspaces)
		// Tenants go first, while the location still serves their APIs.
		for _, w := range slices.Backward(e.workspaces) {
			errs = append(errs, w.releaseFinalizers(ctx), remove(ctx, root, w.Name))
		}
	}
	if err := errors.Join(errs...); err != nil {
		e.t.Logf("cleaning up: %v", err)
	}
}

func (t *Target) removeDownstream(ctx context.Context) error {
	namespaces, err := t.listNamespaces(ctx)
	client := t.Cluster.Dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: "namespaces"})
	errs := []error{err, remove(ctx, client, t.Namespace())}
	for _, namespace := range namespaces {
		errs = append(errs, remove(ctx, client, namespace.Name))
	}
	for _, object := range t.Manifest.Objects {
		if kind := object.GroupVersionKind(); strings.HasPrefix(kind.Kind, "ClusterRole") {
			resource := kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")
			errs = append(errs, remove(ctx, t.Cluster.Dynamic.Resource(resource), object.GetName()))
		}
	}
	return errors.Join(errs...)
}

// releaseFinalizers does what the stopped syncers no longer can.
func (w *Workspace) releaseFinalizers(ctx context.Context) error {
	lists, err := w.Kube.Discovery().ServerPreferredResources()
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil // The test deleted the workspace.
	}
	resources, parseErr := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists))
	errs := []error{err, parseErr}
	for resource := range resources {
		if !strings.HasSuffix(resource.Group, ".kcp.io") && resource.Resource != "events" {
			errs = append(errs, releaseAll(ctx, w.Dynamic.Resource(resource)))
		}
	}
	return errors.Join(errs...)
}

func releaseAll(ctx context.Context, client dynamic.NamespaceableResourceInterface) error {
	list, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	var errs []error
	for _, object := range list.Items {
		if heldByTest(&object) {
			patch := []byte(`{"metadata":{"finalizers":null}}`)
			_, err := client.Namespace(object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
			errs = append(errs, ignoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}

// heldByTest reports whether a syncer's finalizer, or one that a test made up, is on the object.
func heldByTest(object *unstructured.Unstructured) bool {
	return slices.ContainsFunc(object.GetFinalizers(), func(f string) bool {
		return strings.Contains(f, "workload.kcp.io/") || strings.Contains(f, "example.com/")
	})
}

func remove(ctx context.Context, client dynamic.ResourceInterface, name string) error {
	return ignoreNotFound(client.Delete(ctx, name, metav1.DeleteOptions{}))
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
