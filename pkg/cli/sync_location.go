package cli

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apis/workload/crds"
)

// prepareLocation gives a workspace of current kcp what v0.11 has built in.
func (w *workspace) prepareLocation(ctx context.Context, timeout time.Duration) error {
	for _, crd := range crds.All() {
		if err := clientFor[apiextensionsv1.CustomResourceDefinition](w, crdResource, "").apply(ctx, crd); err != nil {
			return err
		}
	}
	if err := w.claim(ctx, false); err != nil {
		return err
	}
	for _, resource := range []schema.GroupVersionResource{workload.SyncTargets, importResource} {
		if err := w.await(ctx, timeout, func() (string, error) { return w.missingAPI(ctx, resource) }); err != nil {
			return err
		}
	}
	return w.ensureEndpointSlice(ctx)
}

func (w *workspace) missingAPI(ctx context.Context, resource schema.GroupVersionResource) (string, error) {
	list, err := fetch[metav1.APIResourceList](ctx, w, "/apis/"+resource.GroupVersion().String())
	if err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
		if _, err = w.dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			return "", nil
		}
	}
	return "kcp to serve " + resource.GroupResource().String(), ignoreNotFound(err)
}

func (w *workspace) exports() client[apiExport] {
	return clientFor[apiExport](w, w.apis("apiexports"), "")
}

// claim makes sure of the export and its claims, with or without the one on Events.
func (w *workspace) claim(ctx context.Context, events bool) error {
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return w.ensureExport(ctx, w.exportClaims(events)) }); err != nil {
		return fmt.Errorf("writing APIExport %s: %w", exportName, err)
	}
	return nil
}

// ensureExport sets the export's claims. Its schemas are the syncer's to write.
func (w *workspace) ensureExport(ctx context.Context, wanted []claim) error {
	export, err := w.exports().get(ctx, exportName)
	if apierrors.IsNotFound(err) {
		export = &apiExport{TypeMeta: typeMeta(w.apis("apiexports"), "APIExport"), ObjectMeta: metav1.ObjectMeta{Name: exportName}}
		export.Spec.PermissionClaims = wanted
		_, err = w.exports().create(ctx, export)
		return ignoreAlreadyExists(err)
	}
	if err != nil {
		return err
	}
	if claims := withClaims(export.Spec.PermissionClaims, wanted); !reflect.DeepEqual(claims, export.Spec.PermissionClaims) {
		_, err = w.exports().patch(ctx, exportName, fields{
			"metadata": fields{"resourceVersion": export.ResourceVersion}, "spec": fields{"permissionClaims": claims},
		})
	}
	return err
}

// ensureEndpointSlice makes the slice that newer releases of kcp make themselves.
func (w *workspace) ensureEndpointSlice(ctx context.Context) error {
	slice := &endpointSlice{TypeMeta: typeMeta(endpointSliceResource, "APIExportEndpointSlice"), ObjectMeta: metav1.ObjectMeta{Name: exportName}}
	slice.Spec.Export.Name = exportName
	if _, err := clientFor[endpointSlice](w, endpointSliceResource, "").create(ctx, slice); ignoreAlreadyExists(err) != nil {
		return fmt.Errorf("creating APIExportEndpointSlice %s: %w", exportName, err)
	}
	return nil
}

func ignoreAlreadyExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
