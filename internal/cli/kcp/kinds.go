package kcp

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// The types here have the few fields of kcp's kinds that the plugin uses. No
// release of kcp's SDK covers both v0.11's kinds and v1alpha2.

// The resources that the plugin knows by name.
var (
	EndpointSliceResource = schema.GroupVersionResource{
		Group: capability.APIsGroup, Version: capability.V1alpha1, Resource: "apiexportendpointslices",
	}
	SchemaResource = schema.GroupVersionResource{
		Group: capability.APIsGroup, Version: capability.V1alpha1, Resource: "apiresourceschemas",
	}
	PlacementResource      = schema.GroupVersionResource{Group: "scheduling.kcp.io", Version: "v1alpha1", Resource: "placements"}
	ImportResource         = schema.GroupVersionResource{Group: "apiresource.kcp.io", Version: "v1alpha1", Resource: "apiresourceimports"}
	LogicalClusterResource = schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "logicalclusters"}
	CRDResource            = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

	NamespaceResource          = corev1.SchemeGroupVersion.WithResource("namespaces")
	SecretResource             = corev1.SchemeGroupVersion.WithResource("secrets")
	ServiceAccountResource     = corev1.SchemeGroupVersion.WithResource("serviceaccounts")
	ClusterRoleResource        = rbacv1.SchemeGroupVersion.WithResource("clusterroles")
	ClusterRoleBindingResource = rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings")
	RoleResource               = rbacv1.SchemeGroupVersion.WithResource("roles")
	RoleBindingResource        = rbacv1.SchemeGroupVersion.WithResource("rolebindings")
)

// ExportReference names an APIExport.
type ExportReference struct {
	Path string `json:"path,omitempty"`
	Name string `json:"name"`
}

func (r ExportReference) String() string { return r.Path + ":" + r.Name }

// Endpoint is the address of a virtual workspace.
type Endpoint struct {
	URL string `json:"url"`
}

// APIExport is an APIExport of either version.
type APIExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		PermissionClaims consent.Claims `json:"permissionClaims,omitempty"`
		// Schemas is v1alpha1's, and Resources v1alpha2's.
		Schemas   []string `json:"latestResourceSchemas,omitempty"`
		Resources []struct {
			Schema string `json:"schema"`
		} `json:"resources,omitempty"`
	} `json:"spec"`
	Status struct {
		VirtualWorkspaces []Endpoint           `json:"virtualWorkspaces"`
		Conditions        []workload.Condition `json:"conditions"`
	} `json:"status"`
}

// EndpointSlice is an APIExportEndpointSlice.
type EndpointSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Export ExportReference `json:"export"`
	} `json:"spec"`
	Status struct {
		Endpoints []Endpoint `json:"endpoints"`
	} `json:"status"`
}

// Blind reports whether kcp v0.27 and later would miss the bindings that name the export by its path, as tenants' do.
func (s *EndpointSlice) Blind() bool { return s.Spec.Export.Path == "" }

// APIBinding is an APIBinding of either version.
type APIBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Reference struct {
			Export ExportReference `json:"export"`
		} `json:"reference"`
		PermissionClaims consent.Claims `json:"permissionClaims,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase          string                 `json:"phase"`
		Offered        consent.Claims         `json:"exportPermissionClaims"`
		Applied        consent.Claims         `json:"appliedPermissionClaims"`
		ExportCluster  string                 `json:"apiExportClusterName"`
		BoundResources []metav1.GroupResource `json:"boundResources"`
		Conditions     []workload.Condition   `json:"conditions"`
	} `json:"status"`
}

// Placement is the object with which kcp v0.11 places a workspace's namespaces.
type Placement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		LocationWorkspace string                      `json:"locationWorkspace"`
		LocationResource  metav1.GroupVersionResource `json:"locationResource"`
		LocationSelectors []metav1.LabelSelector      `json:"locationSelectors"`
		NamespaceSelector metav1.LabelSelector        `json:"namespaceSelector"`
	} `json:"spec"`
	Status struct {
		Conditions []workload.Condition `json:"conditions"`
	} `json:"status"`
}

// APIImport is an APIResourceImport.
type APIImport struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Location     string `json:"location"`
		GroupVersion struct {
			Group   string `json:"group"`
			Version string `json:"version"`
		} `json:"groupVersion"`
		Schema     runtime.RawExtension `json:"openAPIV3Schema"`
		Plural     string               `json:"plural"`
		Kind       string               `json:"kind"`
		ShortNames []string             `json:"shortNames"`
	} `json:"spec"`
}

// ResourceSchema is an APIResourceSchema.
type ResourceSchema struct {
	Spec struct {
		Versions []struct {
			Name   string               `json:"name"`
			Schema runtime.RawExtension `json:"schema"`
		} `json:"versions"`
	} `json:"spec"`
}

// RootCompute is kcp v0.11's export of Deployments, Services, Ingresses and Pods.
var RootCompute = ExportReference{Path: "root:compute", Name: workload.ExportName}
