package apiimporter

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
)

// openAPIIndex lists a cluster's OpenAPI v3 documents. Each URL holds a hash of its content.
type openAPIIndex struct {
	Paths map[string]struct {
		ServerRelativeURL string `json:"serverRelativeURL"`
	} `json:"paths"`
}

// document is the part of a GroupVersion's OpenAPI v3 document that describes its types.
type document struct {
	Components struct {
		Schemas map[string]*definition `json:"schemas"`
	} `json:"components"`
}

// definition is what an import takes from an OpenAPI schema. Enums and bounds
// are left to the cluster, which accepts more than they say (such as "" for a default).
type definition struct {
	Ref                  string                    `json:"$ref"`
	AllOf                []*definition             `json:"allOf"`
	Description          string                    `json:"description"`
	Type                 string                    `json:"type"`
	Format               string                    `json:"format"`
	Default              json.RawMessage           `json:"default"`
	Required             []string                  `json:"required"`
	Properties           map[string]*definition    `json:"properties"`
	Items                *definition               `json:"items"`
	AdditionalProperties *definition               `json:"additionalProperties"`
	Kinds                []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
	IntOrString          bool                      `json:"x-kubernetes-int-or-string"`
	PreserveUnknown      bool                      `json:"x-kubernetes-preserve-unknown-fields"`
	ListType             *string                   `json:"x-kubernetes-list-type"`
	ListMapKeys          []string                  `json:"x-kubernetes-list-map-keys"`
	MapType              *string                   `json:"x-kubernetes-map-type"`
	PatchStrategy        string                    `json:"x-kubernetes-patch-strategy"`
	PatchMergeKey        string                    `json:"x-kubernetes-patch-merge-key"`
}

// UnmarshalJSONFrom reads a boolean schema, as additionalProperties may have, as one without constraints.
func (d *definition) UnmarshalJSONFrom(in *jsontext.Decoder) error {
	if kind := in.PeekKind(); kind == 't' || kind == 'f' {
		return in.SkipValue()
	}
	type plain definition
	return jsonv2.UnmarshalDecode(in, (*plain)(d))
}

// nameOf returns the name of a kind's definition.
func (d *document) nameOf(kind schema.GroupVersionKind) (string, bool) {
	for name, candidate := range d.Components.Schemas {
		if candidate != nil && slices.Contains(candidate.Kinds, metav1.GroupVersionKind(kind)) {
			return name, true
		}
	}
	return "", false
}

// openAPI fetches documents for one pass, and is dropped with it.
type openAPI struct {
	cluster   kube.Client
	index     memo[openAPIIndex]
	documents memo[document]
}

// url returns the address of a GroupVersion's document, which changes when the document does.
func (o *openAPI) url(ctx context.Context, gv schema.GroupVersion) (string, error) {
	index, err := o.index.get("", func() (*openAPIIndex, error) {
		return fetch[openAPIIndex](ctx, o.cluster, "/openapi/v3", discoveryTimeout)
	})
	if err != nil {
		return "", failure.Errorf(ReasonDiscoveryFailed, "cannot read OpenAPI v3, which Kubernetes serves from 1.24 on: %w", err)
	}
	entry, found := index.Paths[apiPath(gv)]
	if !found {
		return "", failure.Errorf(ReasonDiscoveryFailed, "the cluster has no OpenAPI v3 document for %s", gv)
	}
	return entry.ServerRelativeURL, nil
}

func (o *openAPI) document(ctx context.Context, url string) (*document, error) {
	result, err := o.documents.get(url, func() (*document, error) {
		// The server would answer a hash that has just gone out of date with a redirect.
		path, _, _ := strings.Cut(url, "?")
		return fetch[document](ctx, o.cluster, path, documentTimeout)
	})
	if err != nil {
		return nil, failure.Errorf(ReasonDiscoveryFailed, "%w", err)
	}
	return result, nil
}
