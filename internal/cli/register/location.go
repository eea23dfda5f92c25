package register

import (
	"cmp"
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

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/workspacepath"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apis/workload/crds"
)

// prepareLocation gives a workspace of current kcp what v0.11 has built in.
func prepareLocation(ctx context.Context, w *kcp.Workspace, timeout time.Duration) error {
	for _, crd := range crds.All() {
		if err := remote.ClientFor[apiextensionsv1.CustomResourceDefinition](w.API, kcp.CRDResource, "").Apply(ctx, crd); err != nil {
			return err
		}
	}
	if err := ensureClaims(ctx, w); err != nil {
		return err
	}
	for _, resource := range []schema.GroupVersionResource{workload.SyncTargets, kcp.ImportResource} {
		if err := w.Await(ctx, timeout, func() (string, error) { return missingAPI(ctx, w, resource) }); err != nil {
			return err
		}
	}
	if err := ensureEndpointSlice(ctx, w); err != nil {
		return fmt.Errorf("writing APIExportEndpointSlice %s: %w", workload.ExportName, err)
	}
	return nil
}

func missingAPI(ctx context.Context, w *kcp.Workspace, resource schema.GroupVersionResource) (string, error) {
	list, err := remote.Fetch[metav1.APIResourceList](ctx, w.API, "/apis/"+resource.GroupVersion().String())
	if err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
		if _, err = w.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{Limit: 1}); err == nil {
			return "", nil
		}
	}
	return "kcp to serve " + resource.GroupResource().String(), remote.IgnoreNotFound(err)
}

// optionalClaims are those that a target's settings call for. None is ever taken away, since bindings that accept it would become invalid.
func optionalClaims(can capability.Set, s syncsettings.Settings) (more []schema.GroupResource) {
	if s.RelayEvents {
		more = append(more, kube.CoreEvents)
	}
	if !can.WorkloadKinds && slices.Contains(s.Resources, kube.Quotas.String()) {
		more = append(more, kube.Quotas)
	}
	if !can.WorkloadKinds && s.Judges() {
		more = append(more, consent.Webhooks[:]...)
	}
	return more
}

// ensureClaims makes sure of the export, its usual claims and these.
func ensureClaims(ctx context.Context, w *kcp.Workspace, more ...schema.GroupResource) error {
	if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return ensureExport(ctx, w, w.ExportClaims(more...)) }); err != nil {
		return fmt.Errorf("writing APIExport %s: %w", workload.ExportName, err)
	}
	return nil
}

// ensureExport sets the export's claims. Its schemas are the syncer's to write.
func ensureExport(ctx context.Context, w *kcp.Workspace, wanted consent.Claims) error {
	export, err := w.Exports().Get(ctx, workload.ExportName)
	if apierrors.IsNotFound(err) {
		export = &kcp.APIExport{
			TypeMeta: remote.TypeMeta(w.APIs("apiexports"), "APIExport"), ObjectMeta: metav1.ObjectMeta{Name: workload.ExportName},
		}
		export.Spec.PermissionClaims, export.Annotations = wanted, w.KeepWritableAsV1alpha1(export, wanted)
		_, err = w.Exports().Create(ctx, export)
		return remote.IgnoreAlreadyExists(err)
	}
	if err != nil {
		return err
	}
	if claims := kcp.WithClaims(export.Spec.PermissionClaims, wanted); !reflect.DeepEqual(claims, export.Spec.PermissionClaims) {
		metadata := remote.Fields{"resourceVersion": export.ResourceVersion}
		if annotations := w.KeepWritableAsV1alpha1(export, wanted); annotations != nil {
			metadata["annotations"] = annotations
		}
		_, err = w.Exports().Patch(ctx, workload.ExportName, remote.Fields{"metadata": metadata, "spec": remote.Fields{"permissionClaims": claims}})
	}
	return err
}

// ensureEndpointSlice makes the slice that newer releases of kcp make themselves. One without
// a path is replaced, since that field cannot change. Running syncers keep their shards meanwhile.
func ensureEndpointSlice(ctx context.Context, w *kcp.Workspace) error {
	all := remote.ClientFor[kcp.EndpointSlice](w.API, kcp.EndpointSliceResource, "")
	existing, err := all.Find(ctx, workload.ExportName)
	if err != nil || existing != nil && !existing.Blind() {
		return err
	}
	export, err := w.Exports().Get(ctx, workload.ExportName)
	if err != nil {
		return err
	}
	if existing != nil {
		if err := all.Remove(ctx, existing.Name, existing.UID); err != nil {
			return err
		}
	}
	slice := &kcp.EndpointSlice{
		TypeMeta: remote.TypeMeta(kcp.EndpointSliceResource, "APIExportEndpointSlice"), ObjectMeta: metav1.ObjectMeta{Name: workload.ExportName},
	}
	slice.Spec.Export = kcp.ExportReference{Path: cmp.Or(export.Annotations[workspacepath.Annotation], w.Path), Name: workload.ExportName}
	_, err = all.Create(ctx, slice)
	return remote.IgnoreAlreadyExists(err)
}
