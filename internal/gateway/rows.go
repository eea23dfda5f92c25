package gateway

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
)

// kcp fails when it is asked for a table of a built-in kind with the whole object in each row.
// `kubectl get --sort-by` needs that, and so does a fieldFilter.

const paramInclude = "includeObject"

func wantsTable(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "as=Table") }

func wantsWholeRows(r *http.Request, at address) bool {
	_, builtin := builtinKinds()[at.resource]
	return builtin && wantsTable(r) && r.URL.Query().Get(paramInclude) == string(metav1.IncludeObject)
}

// fillRows replaces the metadata in a table's rows by the objects, which it reads apart. The row of one that has just gone stays as it is.
func (c caller) fillRows(ctx context.Context, at address, query url.Values, table kube.Map) {
	field, rows := entries(table)
	if field != "rows" || len(rows) == 0 {
		return
	}
	ref := kube.Ref{Cluster: at.workspace, Resource: at.resource, Namespace: at.namespace}
	same := url.Values{"labelSelector": query["labelSelector"], "fieldSelector": query["fieldSelector"], "limit": query["limit"], "continue": query["continue"]}
	if only := (unstructured.Unstructured{Object: objectOf(rows[0])}); len(rows) == 1 {
		ref.Namespace, same = only.GetNamespace(), url.Values{"fieldSelector": {"metadata.name=" + only.GetName()}}
	}
	list, _ := readList[unstructured.Unstructured](ctx, c.kcp, ref.Path(), same)
	byUID := map[types.UID]kube.Map{}
	for _, object := range list.Items {
		byUID[object.GetUID()] = object.Object
	}
	for _, entry := range rows {
		row, _ := entry.(kube.Map)
		if whole := byUID[(&unstructured.Unstructured{Object: objectOf(row)}).GetUID()]; whole != nil {
			row["object"] = whole
		}
	}
}
