package servers

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
)

// Workspaces is the resource that holds Workspace objects.
var Workspaces = schema.GroupVersionResource{Group: "tenancy.kcp.io", Version: "v1alpha1", Resource: "workspaces"}

// Workspace is a ready workspace directly below root.
type Workspace struct {
	Name string
	// Path is what people type, such as root:locations.
	Path string
	// Cluster is the logical cluster's name.
	Cluster string
}

// Workspace returns the admin's access to the workspace at a path.
func (k *KCP) Workspace(path string) Access {
	access := k.Admin
	access.URL += "/clusters/" + path
	return access
}

// CreateWorkspace makes a workspace on the named shard and waits until it is ready.
func (k *KCP) CreateWorkspace(ctx context.Context, name, shard string) (Workspace, error) {
	return k.createWorkspace(ctx, name, shard, "universal", "/api/v1/namespaces/default")
}

// createWorkspace waits until the workspace also answers at the path usable.
func (k *KCP) createWorkspace(ctx context.Context, name, shard, typeName, usable string) (Workspace, error) {
	client, err := dynamic.NewForConfig(k.Workspace("root").Config())
	if err != nil {
		return Workspace{}, err
	}
	spec := map[string]any{"type": map[string]any{"name": typeName, "path": "root"}}
	if len(k.Shards) > 1 {
		spec["location"] = map[string]any{"selector": map[string]any{"matchLabels": map[string]any{"name": shard}}}
	}
	object := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": Workspaces.GroupVersion().String(), "kind": "Workspace",
		"metadata": map[string]any{"name": name}, "spec": spec,
	}}
	if _, err := client.Resource(Workspaces).Create(ctx, object, metav1.CreateOptions{}); err != nil {
		return Workspace{}, fmt.Errorf("creating workspace %s: %w", name, err)
	}
	workspace := Workspace{Name: name, Path: "root:" + name}
	answers := k.Workspace(workspace.Path).answers(usable)
	err = wait.PollUntilContextTimeout(ctx, 400*time.Millisecond, startTimeout, false, func(ctx context.Context) (bool, error) {
		object, err := client.Resource(Workspaces).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		workspace.Cluster, _, _ = unstructured.NestedString(object.Object, "spec", "cluster")
		return phase == "Ready" && answers(ctx) == nil, nil
	})
	if err != nil {
		return Workspace{}, fmt.Errorf("waiting for workspace %s: %w", name, err)
	}
	return workspace, nil
}
