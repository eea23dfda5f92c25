package export

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apis "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// exportVersions are the versions of APIExport that are understood, newest first: a write at an older one loses fields.
var exportVersions = []string{"v1alpha2", "v1alpha1"}

// discoverExports returns the resource under which the workspace serves APIExports.
func discoverExports(ctx context.Context, client kube.Client, location string) (schema.GroupVersionResource, error) {
	for _, version := range exportVersions {
		resource := schema.GroupVersionResource{Group: apis.SchemeGroupVersion.Group, Version: version, Resource: "apiexports"}
		list, err := kube.Read[metav1.APIResourceList](ctx, client, kube.GroupVersionPath(location, resource.GroupVersion()))
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return resource, fmt.Errorf("discovery of %s: %w", resource.GroupVersion(), err)
		}
		if slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return resource, nil
		}
	}
	return schema.GroupVersionResource{}, fmt.Errorf("the workspace serves APIExports at none of the versions %v: "+
		"check that the server is kcp", exportVersions)
}

// apiExport is an APIExport of either version. Its spec stays JSON, so that an
// update keeps the fields that are not ours, whichever a newer kcp has.
type apiExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec map[string]runtime.RawExtension `json:"spec,omitempty"`
}

// exportedResource is an item of v1alpha2's spec.resources.
type exportedResource struct {
	Name    string          `json:"name"`
	Group   string          `json:"group"`
	Schema  string          `json:"schema"`
	Storage json.RawMessage `json:"storage,omitempty"`
}

const (
	fieldSchemas   = "latestResourceSchemas"
	fieldResources = "resources"
)

func (e *apiExport) isV1alpha1() bool { return e.APIVersion == apis.SchemeGroupVersion.String() }

func (e *apiExport) resources() ([]exportedResource, error) {
	var resources []exportedResource
	if !e.isV1alpha1() {
		err := decodeField(e, fieldResources, &resources)
		return resources, err
	}
	var names []string
	err := decodeField(e, fieldSchemas, &names)
	for _, name := range names {
		resource := schemaResource(name)
		resources = append(resources, exportedResource{Name: resource.Resource, Group: resource.Group, Schema: name})
	}
	return resources, err
}

func decodeField[T any](e *apiExport, field string, into *T) error {
	if raw := e.Spec[field].Raw; raw != nil {
		if err := json.Unmarshal(raw, into); err != nil {
			return fmt.Errorf("spec.%s of the APIExport: %w", field, err)
		}
	}
	return nil
}

// schemas returns the name of each exported resource's schema.
func (e *apiExport) schemas() (map[schema.GroupResource]string, error) {
	resources, err := e.resources()
	names := map[schema.GroupResource]string{}
	for _, resource := range resources {
		names[schemaResource(resource.Schema)] = resource.Schema
	}
	return names, err
}

// withSchemas returns a copy that lists these schemas, each in place of any other for its resource.
func (e *apiExport) withSchemas(names []string, order func([]exportedResource) []exportedResource) (*apiExport, error) {
	resources, err := e.resources()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		resource := schemaResource(name)
		index := slices.IndexFunc(resources, func(r exportedResource) bool { return schemaResource(r.Schema) == resource })
		if index >= 0 {
			resources[index].Schema = name
		} else {
			resources = append(resources,
				exportedResource{Name: resource.Resource, Group: resource.Group, Schema: name, Storage: []byte(`{"crd":{}}`)})
		}
	}
	if resources = order(resources); !e.isV1alpha1() {
		return withField(e, fieldResources, resources)
	}
	all := make([]string, 0, len(resources))
	for _, resource := range resources {
		all = append(all, resource.Schema)
	}
	return withField(e, fieldSchemas, all)
}

func withField[T any](e *apiExport, field string, value T) (*apiExport, error) {
	raw, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	next := *e
	next.Spec = map[string]runtime.RawExtension{}
	maps.Copy(next.Spec, e.Spec)
	next.Spec[field] = runtime.RawExtension{Raw: raw}
	return &next, nil
}
