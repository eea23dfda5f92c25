package apiimporter

import (
	"fmt"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

// kcp v0.11 compares each import with the exported schema, and takes every
// workload off a target with one that differs. This file shapes schemas to pass.

// rootComputeAtomicLists names the kinds of the root:compute export, with the
// only lists that its schemas, made from Kubernetes 1.24, mark as atomic.
var rootComputeAtomicLists = map[schema.GroupResource][]string{
	{Resource: "pods"}:                       nil,
	{Group: "apps", Resource: "deployments"}: nil,
	{Resource: "services"}:                   {".spec.clusterIPs", ".spec.ipFamilies", ".status.loadBalancer.ingress[].ports"},
	{Group: "networking.k8s.io", Resource: "ingresses"}: {
		".spec.rules", ".spec.rules[].http.paths", ".spec.tls", ".spec.tls[].hosts", ".status.loadBalancer.ingress[].ports",
	},
}

// fromRootCompute reports whether the target's tenants get the resource from root:compute.
func fromRootCompute(target *workload.SyncTarget, resource schema.GroupResource) bool {
	_, exported := rootComputeAtomicLists[resource]
	return exported && slices.Contains(target.Spec.SupportedAPIExports, workload.ExportReference{Path: "root:compute", Export: "kubernetes"})
}

// fitRootCompute also drops the descriptions, which are most of a schema. kcp only compares these imports, and serves its own.
func fitRootCompute(root *apischema.Schema, resource schema.GroupResource) {
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		node.XMapType, node.Description = nil, ""
		if node.XListType != nil && *node.XListType == "atomic" && !slices.Contains(rootComputeAtomicLists[resource], path.String()) {
			node.XListType = nil
		}
	})
}

// dropUncomparable removes the constraints that kcp v0.11 calls incompatible
// even with themselves. The cluster still enforces them.
func dropUncomparable(root *apischema.Schema) {
	apischema.Walk(root, func(_ apischema.Path, node *apischema.Schema) {
		node.AllOf, node.OneOf, node.Not = nil, nil, nil
		if !node.XIntOrString || !reflect.DeepEqual(node.AnyOf, intOrString().AnyOf) {
			node.AnyOf = nil
		}
		if node.Type != "string" || slices.ContainsFunc(node.Enum, isNull) {
			node.Enum = nil
		}
	})
}

func isNull(value apiextensionsv1.JSON) bool {
	return len(value.Raw) == 0 || string(value.Raw) == "null"
}

// widening is what came of fitting a new schema into a published one.
type widening struct {
	grew    bool
	refused []string
}

// widen adds to published the fields and enum values that only wanted has,
// which is all the change that kcp v0.11 takes without evicting or losing data.
func (w *widening) widen(path apischema.Path, published, wanted *apischema.Schema) {
	if was, is := apischema.TypeOf(published), apischema.TypeOf(wanted); was != is {
		w.refused = append(w.refused, fmt.Sprintf("%s changed from %s to %s", path, was, is))
		return
	}
	w.widenEnum(published, wanted)
	for name, property := range published.Properties {
		if next, found := wanted.Properties[name]; found {
			w.widen(path.Child(name), &property, &next)
			published.Properties[name] = property
		} else if !apischema.KeepsUnknown(wanted) {
			w.refused = append(w.refused, fmt.Sprintf("%s was removed", path.Child(name)))
		}
	}
	for name, property := range wanted.Properties {
		if _, found := published.Properties[name]; !found && !apischema.KeepsUnknown(published) {
			if published.Properties == nil {
				published.Properties = map[string]apischema.Schema{}
			}
			published.Properties[name], w.grew = property, true
		}
	}
	if was, is := apischema.ItemsOf(published), apischema.ItemsOf(wanted); was != nil && is != nil {
		w.widen(path.Child(apischema.Items), was, is)
	}
	if was, is := apischema.ValuesOf(published), apischema.ValuesOf(wanted); was != nil && is != nil {
		w.widen(path.Child(apischema.Values), was, is)
	}
}

func (w *widening) widenEnum(published, wanted *apischema.Schema) {
	if len(published.Enum) == 0 {
		return
	}
	for _, value := range wanted.Enum {
		if !slices.ContainsFunc(published.Enum, func(known apiextensionsv1.JSON) bool { return slices.Equal(known.Raw, value.Raw) }) {
			published.Enum, w.grew = append(published.Enum, value), true
		}
	}
}
