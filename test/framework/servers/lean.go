package servers

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// This file spares kcp work that has nothing to do with the syncer.

const plainType = "plain"

// CreatePlainWorkspace is CreateWorkspace without the APIs for child workspaces and partitions, whose binding is most of
// its cost. It is for current kcp, since kcp v0.11 binds the APIs for workloads in the same way.
func (k *KCP) CreatePlainWorkspace(ctx context.Context, name, shard string) (Workspace, error) {
	err := k.create(ctx, "root", "/apis/tenancy.kcp.io/v1alpha1/workspacetypes",
		`{"apiVersion":"tenancy.kcp.io/v1alpha1","kind":"WorkspaceType","metadata":{"name":"`+plainType+`"},"spec":{}}`)
	if err != nil {
		return Workspace{}, err
	}
	var workspace Workspace
	// kcp refuses the type until its cache has it.
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		var err error
		if workspace, err = k.createWorkspace(ctx, name, shard, plainType, "/api/v1/namespaces"); apierrors.IsForbidden(err) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return Workspace{}, fmt.Errorf("creating workspace %s of type %s: %w", name, plainType, err)
	}
	return workspace, k.create(ctx, workspace.Path, "/api/v1/namespaces", `{"metadata":{"name":"default"}}`)
}

var description = regexp.MustCompile(`"description":"(?:[^"\\]|\\.)*"`)

// WithoutDescriptions blanks the help texts in the JSON of a schema.
func WithoutDescriptions(document []byte) []byte {
	return description.ReplaceAllLiteral(document, []byte(`"description":""`))
}

// TrimCompute takes the help texts out of the schemas of kcp v0.11's root:compute, which it decodes again for each heartbeat.
func (k *KCP) TrimCompute(ctx context.Context) error {
	const path, api = "root:compute", "/apis/apis.kcp.io/v1alpha1/"
	var export struct {
		Spec struct {
			Schemas []string `json:"latestResourceSchemas"`
		} `json:"spec"`
	}
	client, err := k.restClient(path)
	if err != nil {
		return err
	}
	var data []byte
	if err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		data, err = client.Get().AbsPath(api, "apiexports/kubernetes").DoRaw(ctx)
		return err == nil && json.Unmarshal(data, &export) == nil && len(export.Spec.Schemas) > 0, nil
	}); err != nil {
		return fmt.Errorf("waiting for the export of %s: %w", path, err)
	}
	for i, name := range export.Spec.Schemas {
		if export.Spec.Schemas[i], err = k.trimSchema(ctx, path, api+"apiresourceschemas", name); err != nil {
			return err
		}
	}
	patch, _ := json.Marshal(export) // Strings always encode.
	return client.Patch(types.MergePatchType).AbsPath(api, "apiexports/kubernetes").Body(patch).Do(ctx).Error()
}

// trimSchema returns the name of a trimmed copy, since a schema cannot be changed.
func (k *KCP) trimSchema(ctx context.Context, path, collection, name string) (string, error) {
	client, err := k.restClient(path)
	if err != nil {
		return "", err
	}
	data, err := client.Get().AbsPath(collection, name).DoRaw(ctx)
	if err != nil {
		return "", fmt.Errorf("reading the schema %s: %w", name, err)
	}
	var schema struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     json.RawMessage   `json:"spec"`
	}
	if err := json.Unmarshal(WithoutDescriptions(data), &schema); err != nil {
		return "", err
	}
	_, resource, _ := strings.Cut(name, ".")
	schema.Metadata = metav1.ObjectMeta{Name: "trimmed." + resource, Annotations: schema.Metadata.Annotations}
	data, _ = json.Marshal(schema) // It was JSON a moment ago.
	return schema.Metadata.Name, k.create(ctx, path, collection, string(data))
}

// create makes an object in the workspace at a path, unless it exists.
func (k *KCP) create(ctx context.Context, path, collection, object string) error {
	client, err := k.restClient(path)
	if err == nil {
		err = client.Post().AbsPath(collection).SetHeader("Content-Type", "application/json").Body([]byte(object)).Do(ctx).Error()
	}
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating one of %s in %s: %w", collection, path, err)
	}
	return nil
}

func (k *KCP) restClient(path string) (rest.Interface, error) {
	client, err := discovery.NewDiscoveryClientForConfig(k.Workspace(path).Config())
	if err != nil {
		return nil, err
	}
	return client.RESTClient(), nil
}
