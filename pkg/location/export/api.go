package export

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	apis "github.com/kcp-dev/kcp/sdk/apis/apis/v1alpha1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/pkg/apischema"
)

// schemaPrefix starts the name of every APIResourceSchema made here.
const schemaPrefix = "workload-"

// api is one resource with all its versions, as a target serves it or as it is exported.
type api struct {
	group    string
	names    apiextensionsv1.CustomResourceDefinitionNames
	scope    apiextensionsv1.ResourceScope
	approval string
	// versions has the most preferred first.
	versions []apiVersion
	storage  string
}

type apiVersion struct {
	name         string
	schema       *apischema.Schema
	subresources apiextensionsv1.CustomResourceSubresources
	columns      []apiextensionsv1.CustomResourceColumnDefinition
}

// resourceSchema is an APIResourceSchema. The SDK's type predates spec.conversion,
// which kcp demands of a schema with several versions.
type resourceSchema struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec resourceSchemaSpec `json:"spec"`
}

type resourceSchemaSpec struct {
	apis.APIResourceSchemaSpec `json:",inline"`

	Conversion *apiextensionsv1.CustomResourceConversion `json:"conversion,omitempty"`
}

func (a *api) version(name string) *apiVersion {
	if index := slices.IndexFunc(a.versions, func(v apiVersion) bool { return v.name == name }); index >= 0 {
		return &a.versions[index]
	}
	return nil
}

func (a *api) sortVersions() {
	slices.SortFunc(a.versions, func(x, y apiVersion) int { return version.CompareKubeAwareVersionStrings(y.name, x.name) })
}

func (a *api) clone() *api {
	clone := *a
	clone.versions = slices.Clone(a.versions)
	for i := range clone.versions {
		clone.versions[i].schema = clone.versions[i].schema.DeepCopy()
	}
	return &clone
}

// fromImports joins one target's imports of one resource.
func fromImports(imports []*apiresource.APIResourceImport) (*api, error) {
	// An import of a version that is no longer served stays behind, so the newest speaks for the resource.
	newest := slices.MaxFunc(imports, func(x, y *apiresource.APIResourceImport) int {
		return cmp.Or(x.CreationTimestamp.Compare(y.CreationTimestamp.Time), strings.Compare(x.Name, y.Name))
	})
	a := &api{
		group: newest.Spec.GroupVersion.APIGroup(), names: newest.Spec.CustomResourceDefinitionNames,
		scope: newest.Spec.Scope, approval: newest.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation],
	}
	a.names.Singular = cmp.Or(a.names.Singular, strings.ToLower(a.names.Kind))
	a.names.ListKind = cmp.Or(a.names.ListKind, a.names.Kind+"List")
	for _, imported := range imports {
		v, err := importedVersion(imported)
		if err != nil {
			return nil, fmt.Errorf("APIResourceImport %s: %w", imported.Name, err)
		}
		if a.version(v.name) == nil {
			a.versions = append(a.versions, v)
		}
	}
	a.sortVersions()
	return a, nil
}

func importedVersion(imported *apiresource.APIResourceImport) (apiVersion, error) {
	spec := imported.Spec
	root, err := spec.GetSchema()
	if err != nil {
		return apiVersion{}, err
	}
	v := apiVersion{name: spec.GroupVersion.Version, schema: root, columns: spec.ColumnDefinitions.ToCustomResourceColumnDefinitions()}
	if spec.SubResources.Contains(apiresource.StatusSubResourceName) {
		v.subresources.Status = &apiextensionsv1.CustomResourceSubresourceStatus{}
	}
	if spec.SubResources.Contains(apiresource.ScaleSubResourceName) {
		v.subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{
			SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas",
		}
		if paths, found := imported.Annotations[apischema.AnnotationScale]; found {
			if err := json.Unmarshal([]byte(paths), v.subresources.Scale); err != nil {
				return apiVersion{}, fmt.Errorf("annotation %s: %w", apischema.AnnotationScale, err)
			}
		}
	}
	return v, apischema.Validate(root)
}

func fromResourceSchema(stored *resourceSchema) (*api, error) {
	a := &api{
		group: stored.Spec.Group, names: stored.Spec.Names, scope: stored.Spec.Scope,
		approval: stored.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation],
	}
	for _, v := range stored.Spec.Versions {
		root := &apischema.Schema{}
		if err := json.Unmarshal(v.Schema.Raw, root); err != nil {
			return nil, fmt.Errorf("APIResourceSchema %s, version %s: %w", stored.Name, v.Name, err)
		}
		a.versions = append(a.versions,
			apiVersion{name: v.Name, schema: root, subresources: v.Subresources, columns: v.AdditionalPrinterColumns})
		if v.Storage {
			a.storage = v.Name
		}
	}
	a.sortVersions()
	return a, nil
}

// toResourceSchema names the schema after its content, so that publishing it twice is harmless.
func (a *api) toResourceSchema() (*resourceSchema, error) {
	result := &resourceSchema{TypeMeta: metav1.TypeMeta{APIVersion: apis.SchemeGroupVersion.String(), Kind: "APIResourceSchema"}}
	result.Spec.APIResourceSchemaSpec = apis.APIResourceSchemaSpec{Group: a.group, Names: a.names, Scope: a.scope}
	for _, v := range a.versions {
		if err := apischema.Validate(v.schema); err != nil {
			return nil, fmt.Errorf("version %s: %w", v.name, err)
		}
		raw, err := apischema.Canonical(v.schema)
		if err != nil {
			return nil, err
		}
		result.Spec.Versions = append(result.Spec.Versions, apis.APIResourceVersion{
			Name: v.name, Served: true, Storage: v.name == a.storage,
			Schema: runtime.RawExtension{Raw: raw}, Subresources: v.subresources, AdditionalPrinterColumns: v.columns,
		})
	}
	if len(a.versions) > 1 {
		result.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.NoneConverter}
	}
	if a.approval != "" {
		result.Annotations = map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: a.approval}
	}
	content, err := json.Marshal(result.Spec)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(content)
	result.Name = schemaPrefix + hex.EncodeToString(sum[:8]) + "." + a.names.Plural + "." + cmp.Or(a.group, "core")
	return result, nil
}

// schemaResource reads the resource from a schema's name, which kcp holds to PREFIX.PLURAL.GROUP.
func schemaResource(name string) schema.GroupResource {
	_, rest, _ := strings.Cut(name, ".")
	resource := schema.ParseGroupResource(rest)
	if resource.Group == "core" {
		resource.Group = ""
	}
	return resource
}
