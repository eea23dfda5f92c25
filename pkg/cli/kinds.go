package cli

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// The types here have the few fields of kcp's kinds that the plugin uses. No
// release of kcp's SDK covers both v0.11's kinds and v1alpha2.

const (
	apisGroup    = "apis.kcp.io"
	apisV1alpha1 = "v1alpha1"
	apisV1alpha2 = "v1alpha2"
)

var (
	endpointSliceResource  = schema.GroupVersionResource{Group: apisGroup, Version: apisV1alpha1, Resource: "apiexportendpointslices"}
	schemaResource         = schema.GroupVersionResource{Group: apisGroup, Version: apisV1alpha1, Resource: "apiresourceschemas"}
	placementResource      = schema.GroupVersionResource{Group: "scheduling.kcp.io", Version: "v1alpha1", Resource: "placements"}
	importResource         = schema.GroupVersionResource{Group: "apiresource.kcp.io", Version: "v1alpha1", Resource: "apiresourceimports"}
	logicalClusterResource = schema.GroupVersionResource{Group: "core.kcp.io", Version: "v1alpha1", Resource: "logicalclusters"}
	crdResource            = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

	namespaceResource          = corev1.SchemeGroupVersion.WithResource("namespaces")
	secretResource             = corev1.SchemeGroupVersion.WithResource("secrets")
	serviceAccountResource     = corev1.SchemeGroupVersion.WithResource("serviceaccounts")
	clusterRoleResource        = rbacv1.SchemeGroupVersion.WithResource("clusterroles")
	clusterRoleBindingResource = rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings")
	roleResource               = rbacv1.SchemeGroupVersion.WithResource("roles")
	roleBindingResource        = rbacv1.SchemeGroupVersion.WithResource("rolebindings")
)

func (f flavour) apis(resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: apisGroup, Version: f.apisVersion, Resource: resource}
}

func typeMeta(resource schema.GroupVersionResource, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: resource.GroupVersion().String(), Kind: kind}
}

type exportReference struct {
	Path string `json:"path,omitempty"`
	Name string `json:"name"`
}

func (r exportReference) String() string { return r.Path + ":" + r.Name }

type endpoint struct {
	URL string `json:"url"`
}

type apiExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		PermissionClaims []claim `json:"permissionClaims,omitempty"`
		// Schemas is v1alpha1's, and Resources v1alpha2's.
		Schemas   []string `json:"latestResourceSchemas,omitempty"`
		Resources []struct {
			Schema string `json:"schema"`
		} `json:"resources,omitempty"`
	} `json:"spec"`
	Status struct {
		VirtualWorkspaces []endpoint           `json:"virtualWorkspaces"`
		Conditions        []workload.Condition `json:"conditions"`
	} `json:"status"`
}

type endpointSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Export exportReference `json:"export"`
	} `json:"spec"`
	Status struct {
		Endpoints []endpoint `json:"endpoints"`
	} `json:"status"`
}

type apiBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Reference struct {
			Export exportReference `json:"export"`
		} `json:"reference"`
		PermissionClaims []claim `json:"permissionClaims,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase          string                 `json:"phase"`
		ExportCluster  string                 `json:"apiExportClusterName"`
		BoundResources []metav1.GroupResource `json:"boundResources"`
		Conditions     []workload.Condition   `json:"conditions"`
	} `json:"status"`
}

type placement struct {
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

type apiImport struct {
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

type resourceSchema struct {
	Spec struct {
		Versions []struct {
			Name   string               `json:"name"`
			Schema runtime.RawExtension `json:"schema"`
		} `json:"versions"`
	} `json:"spec"`
}

// claim is a permission claim of an export or a binding, in either version.
type claim struct {
	Group        string `json:"group,omitempty"`
	Resource     string `json:"resource"`
	IdentityHash string `json:"identityHash,omitempty"`
	// State is set in bindings only.
	State string `json:"state,omitempty"`

	// In v1alpha1 only.
	All              bool                   `json:"all,omitempty"`
	ResourceSelector []runtime.RawExtension `json:"resourceSelector,omitempty"`

	// In v1alpha2 only.
	Verbs           []string       `json:"verbs,omitempty"`
	Selector        *claimSelector `json:"selector,omitempty"`
	DefaultSelector *claimSelector `json:"defaultSelector,omitempty"`
}

type claimSelector struct {
	metav1.LabelSelector `json:",inline"`
	MatchAll             bool `json:"matchAll,omitempty"`
}

// exportClaims returns what the syncer must see of a tenant's workspace besides the exported kinds.
func (f flavour) exportClaims(events bool) []claim {
	resources := []string{"namespaces", "configmaps", "secrets", "serviceaccounts"}
	if events {
		resources = append(resources, "events")
	}
	var claims []claim
	for _, resource := range resources {
		c := claim{Resource: resource, All: true}
		if f.apisVersion == apisV1alpha2 {
			// What `all: true` converts to, so that exports and bindings match across versions.
			c = claim{Resource: resource, Verbs: []string{"*"}}
		}
		claims = append(claims, c)
	}
	return claims
}

// acceptedClaims returns a tenant's consent to exportClaims.
func (f flavour) acceptedClaims(events bool) []claim {
	claims := f.exportClaims(events)
	for i := range claims {
		claims[i].State = "Accepted"
		if f.apisVersion == apisV1alpha2 {
			claims[i].Selector = &claimSelector{MatchAll: true}
		}
	}
	return claims
}

// withClaims puts the wanted claims among the existing ones, and keeps any others.
func withClaims(existing, wanted []claim) []claim {
	merged := slices.Clone(existing)
	for _, c := range wanted {
		if i := slices.IndexFunc(merged, func(o claim) bool { return o.Group == c.Group && o.Resource == c.Resource }); i >= 0 {
			merged[i] = c
		} else {
			merged = append(merged, c)
		}
	}
	return merged
}
