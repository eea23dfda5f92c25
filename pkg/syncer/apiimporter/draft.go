package apiimporter

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

// notApproved satisfies kcp's demand for an approval of Kubernetes' own API groups.
const notApproved = "unapproved, imported from a Kubernetes cluster"

// draft is one version of a resource on its way to becoming an import.
type draft struct {
	spec   apiresource.CommonAPIResourceSpec
	schema *apischema.Schema
	// scale and approval are set for custom resources only.
	scale        *apiextensionsv1.CustomResourceSubresourceScale
	approval     string
	droppedRules []string
}

func builtinDraft(resource servedResource, doc *document, kcp dialect) (draft, error) {
	root, err := convertKind(doc, resource.gv.WithKind(resource.Kind), kcp)
	if err != nil {
		return draft{}, failure.Errorf(ReasonInvalidSchema, "%w", err)
	}
	d := draft{schema: root, spec: apiresource.CommonAPIResourceSpec{
		GroupVersion: apiresource.GroupVersion(resource.gv),
		Scope:        apiextensionsv1.ClusterScoped,
		CustomResourceDefinitionNames: apiextensionsv1.CustomResourceDefinitionNames{
			Plural: resource.Name, Singular: cmp.Or(resource.SingularName, strings.ToLower(resource.Kind)),
			Kind: resource.Kind, ListKind: resource.Kind + "List",
			ShortNames: resource.ShortNames, Categories: resource.Categories,
		},
		SubResources: subresources(resource.status || root.Properties["status"].Default != nil, resource.scale),
	}}
	if resource.Namespaced {
		d.spec.Scope = apiextensionsv1.NamespaceScoped
	}
	return d, nil
}

func subresources(status, scale bool) (list apiresource.SubResources) {
	if scale {
		list = append(list, apiresource.SubResource{Name: apiresource.ScaleSubResourceName})
	}
	if status {
		list = append(list, apiresource.SubResource{Name: apiresource.StatusSubResourceName})
	}
	return list
}

// crdDrafts returns the versions of a CRD to import. Where kcp can have only
// one, it stays the one imported before, at which tenants' objects are stored.
func crdDrafts(crd *apiextensionsv1.CustomResourceDefinition, imported []string, kcp dialect) ([]draft, error) {
	served := slices.DeleteFunc(slices.Clone(crd.Spec.Versions),
		func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Served })
	if len(served) == 0 {
		return nil, failure.Errorf(ReasonUnsupported, "CRD %s serves no version", crd.Name)
	}
	slices.SortFunc(served, func(a, b apiextensionsv1.CustomResourceDefinitionVersion) int {
		return version.CompareKubeAwareVersionStrings(b.Name, a.Name)
	})
	webhook := crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy == apiextensionsv1.WebhookConverter
	if kcp.oneVersion || webhook {
		only, err := onlyVersion(served, imported, webhook)
		if err != nil {
			return nil, err
		}
		served = []apiextensionsv1.CustomResourceDefinitionVersion{only}
	}
	drafts := make([]draft, 0, len(served))
	for _, v := range served {
		drafts = append(drafts, crdDraft(crd, v, kcp))
	}
	return drafts, nil
}

func onlyVersion(
	served []apiextensionsv1.CustomResourceDefinitionVersion, imported []string, webhook bool,
) (apiextensionsv1.CustomResourceDefinitionVersion, error) {
	for _, v := range served {
		if slices.Contains(imported, v.Name) {
			return v, nil
		}
	}
	preferred := served[0]
	if len(imported) == 0 {
		return preferred, nil
	}
	if webhook {
		return preferred, errVersionGone(imported[0])
	}
	// Without a webhook, versions differ in name only.
	preferred.Name = imported[0]
	return preferred, nil
}

func errVersionGone(name string) error {
	return failure.Errorf(ReasonIncompatible,
		"the cluster no longer serves version %s, and kcp cannot convert tenants' objects to another: serve it again", name)
}

func crdDraft(crd *apiextensionsv1.CustomResourceDefinition, v apiextensionsv1.CustomResourceDefinitionVersion, kcp dialect) draft {
	d := draft{schema: new(freeForm("object")), approval: crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation]}
	if v.Schema != nil && v.Schema.OpenAPIV3Schema != nil && !crd.Spec.PreserveUnknownFields {
		d.schema = v.Schema.OpenAPIV3Schema.DeepCopy()
	}
	status := v.Subresources != nil && v.Subresources.Status != nil
	if v.Subresources != nil {
		d.scale = v.Subresources.Scale
	}
	if kcp.comparesSchemas {
		dropUncomparable(d.schema)
	}
	if kcp.oldCEL {
		d.droppedRules = dropNewRules(d.schema)
	}
	if kcp.fixedSubresources {
		status = true
		if d.scale != nil && (d.scale.SpecReplicasPath != ".spec.replicas" || d.scale.StatusReplicasPath != ".status.replicas") {
			d.scale = nil
		}
	}
	d.spec = apiresource.CommonAPIResourceSpec{
		GroupVersion:                  apiresource.GroupVersion{Group: crd.Spec.Group, Version: v.Name},
		Scope:                         crd.Spec.Scope,
		CustomResourceDefinitionNames: crd.Spec.Names,
		SubResources:                  subresources(status, d.scale != nil),
	}
	d.spec.ColumnDefinitions.ImportFromCRDVersion(&v)
	return d
}

// toImport validates the draft and returns the target's import of it.
func (d draft) toImport(target workload.Identity) (*apiresource.APIResourceImport, error) {
	gv := d.spec.GroupVersion
	if err := apischema.Validate(d.schema); err != nil {
		return nil, failure.Errorf(ReasonInvalidSchema, "kcp would reject the schema of %s: %w", gv.APIVersion(), err)
	}
	result := &apiresource.APIResourceImport{
		TypeMeta: metav1.TypeMeta{APIVersion: apiresource.SchemeGroupVersion.String(), Kind: "APIResourceImport"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        importName(schema.GroupVersion(gv).WithResource(d.spec.Plural), target.Name),
			Annotations: map[string]string{apiresource.APIVersionAnnotation: gv.APIVersion()},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: workload.SyncTargets.GroupVersion().String(), Kind: "SyncTarget",
				Name: target.Name, UID: target.UID, Controller: new(true),
			}},
		},
		Spec: apiresource.APIResourceImportSpec{
			CommonAPIResourceSpec: d.spec, Location: target.Name, SchemaUpdateStrategy: apiresource.UpdateUnpublished,
		},
	}
	if apihelpers.IsProtectedCommunityGroup(gv.Group) {
		result.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] = cmp.Or(d.approval, notApproved)
	}
	if d.scale != nil {
		scale, err := json.Marshal(d.scale)
		if err != nil {
			return nil, err
		}
		result.Annotations[apischema.AnnotationScale] = string(scale)
	}
	return result, result.Spec.SetSchema(d.schema)
}

func importName(resource schema.GroupVersionResource, target string) string {
	return strings.Join([]string{resource.Resource, target, resource.Version, cmp.Or(resource.Group, "core")}, ".")
}

// parseImportName is the reverse of importName. It is false for another target's import.
func parseImportName(name, target string) (schema.GroupVersionResource, bool) {
	plural, rest, _ := strings.Cut(name, ".")
	rest, ours := strings.CutPrefix(rest, target+".")
	apiVersion, group, _ := strings.Cut(rest, ".")
	if group == "core" {
		group = ""
	}
	return schema.GroupVersionResource{Group: group, Version: apiVersion, Resource: plural}, ours
}
