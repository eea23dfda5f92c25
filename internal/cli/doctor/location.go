package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var leaseResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

// readLocation gathers what the checks of a location need. A request that fails becomes a fact too.
func (o *doctorOptions) readLocation(
	ctx context.Context, w *kcp.Workspace, run diagnose.Run, served catalogue, targets []*workload.SyncTarget,
) *diagnose.Location {
	l := &diagnose.Location{Run: run, Only: o.target, LogicalCluster: logicalCluster(ctx, w, targets)}
	for _, target := range targets {
		s, err := syncsettings.Of(w.Can, target)
		if err != nil || !syncsettings.Recorded(target) {
			s.Resources = nil // The defaults say nothing of what it was given.
		}
		l.Targets = append(l.Targets, &diagnose.Target{
			SyncTarget: target, Resources: diagnose.Read(s.Resources, err), Shown: s.Shown, Unrecorded: !syncsettings.Recorded(target),
			OwnKubeconfig: s.OwnKubeconfig, Replicas: s.Replicas,
		})
	}
	if w.Can.NeedsLocationLease() {
		leases := remote.ClientFor[coordinationv1.Lease](w.API, leaseResource, metav1.NamespaceDefault)
		l.Lease = diagnose.Read(leases.Find(ctx, access.LocationLease))
	}
	if !w.Can.PublishesAPIs {
		l.Export = diagnose.Read(readExport(ctx, w))
	}
	// Heartbeats and Leases were read by now, so a slow remainder does not make them look old.
	l.Now = time.Now()
	l.Imports = diagnose.Read(readImports(ctx, w))
	l.Exported = diagnose.Read(readExported(ctx, w, l.Checked()))
	for _, target := range l.Checked() {
		target.Access, target.TokenGone = diagnose.Read(readAccess(ctx, w, target.SyncTarget)), lostToken(ctx, w, target.SyncTarget)
		target.Native = slices.DeleteFunc(slices.Clone(target.Resources.Value), func(resource string) bool {
			_, found := served.lookUp(resource)
			return !found
		})
	}
	if o.cluster != nil {
		o.readCluster(ctx, w, l)
	}
	readTenants(ctx, w, l)
	return l
}

func logicalCluster(ctx context.Context, w *kcp.Workspace, targets []*workload.SyncTarget) string {
	if len(targets) > 0 {
		return targets[0].Identity().Cluster
	}
	for resource, name := range map[schema.GroupVersionResource]string{
		kcp.LogicalClusterResource: "cluster", w.APIs("apiexports"): workload.ExportName,
	} {
		if object, err := remote.ClientFor[metav1.PartialObjectMetadata](w.API, resource, "").Get(ctx, name); err == nil {
			return object.Annotations[workload.AnnotationCluster]
		}
	}
	return ""
}

func readExport(ctx context.Context, w *kcp.Workspace) (*diagnose.Export, error) {
	export, err := w.Exports().Find(ctx, workload.ExportName)
	if export == nil {
		return nil, err
	}
	found := &diagnose.Export{Conditions: export.Status.Conditions}
	for _, resource := range consent.Needed {
		if export.Spec.PermissionClaims.Index(resource) < 0 {
			found.Unclaimed = append(found.Unclaimed, resource)
		}
	}
	slice, err := remote.ClientFor[kcp.EndpointSlice](w.API, kcp.EndpointSliceResource, "").Find(ctx, workload.ExportName)
	// Until v0.27 the export lists every shard too.
	found.HidesShards = (slice == nil || slice.Blind()) && len(export.Status.VirtualWorkspaces) == 0
	return found, err
}

// readAccess asks kcp what the syncer may do, so that rights granted in any way count.
func readAccess(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget) (*diagnose.Access, error) {
	s, _ := syncsettings.Of(w.Can, target) // Damaged settings have a finding of their own.
	id, rules := target.Identity(), map[string][]rbacv1.PolicyRule{"": access.SyncerRules(w.Can, target.Name)}
	if w.Can.NeedsLocationLease() {
		rules[metav1.NamespaceDefault] = access.LeaseRules()
	}
	switch {
	case s.KCPUser != "":
		return review(ctx, w.API, authorizationv1.SubjectAccessReviewSpec{User: s.KCPUser, Groups: []string{"system:authenticated"}}, rules)
	case s.OwnKubeconfig:
		return nil, nil
	}
	// kcp takes a ServiceAccount for a stranger unless it names its workspace. The key was renamed between releases.
	home := authorizationv1.ExtraValue{id.Cluster}
	return reviewAccount(ctx, w.API, s.KCPNamespace, id.SyncerID(), rules,
		map[string]authorizationv1.ExtraValue{"authentication.kubernetes.io/cluster-name": home, "authentication.kcp.io/cluster-name": home})
}

// lostToken is false for an operator who may not read Secrets, and for a target of the stock plugin, whose token has another name.
func lostToken(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget) bool {
	s, err := syncsettings.Of(w.Can, target)
	if err != nil || s.OwnKubeconfig || !syncsettings.Recorded(target) {
		return false
	}
	secrets := remote.ClientFor[metav1.PartialObjectMetadata](w.API, kcp.SecretResource, s.KCPNamespace)
	_, err = secrets.Get(ctx, access.TokenSecretName(target.Identity()))
	return apierrors.IsNotFound(err)
}

// readTenants reads what the virtual workspaces show of the tenants.
func readTenants(ctx context.Context, w *kcp.Workspace, l *diagnose.Location) {
	urls, err := checkedEndpoints(ctx, w, l)
	l.Endpoints.Err, l.Held.Err, l.Bindings.Err, l.Namespaces.Err = err, err, err, err
	for _, url := range urls {
		namespaces, err := readEndpoint(ctx, w, url)
		l.Endpoints.Value = append(l.Endpoints.Value, diagnose.Endpoint{URL: url, Err: err})
		if err != nil {
			err = fmt.Errorf("the endpoint %s shows you nothing", url)
			l.Held.Err, l.Bindings.Err, l.Namespaces.Err = err, err, err
			continue
		}
		err = tenants.EachFinalizable(ctx, w, url, func(resource schema.GroupVersionResource, content *unstructured.Unstructured) {
			if object := diagnose.NewObject(resource.GroupResource(), content); object.IsHeld() {
				l.Held.Value = append(l.Held.Value, object)
			}
		})
		l.Held.Err = errors.Join(l.Held.Err, err)
		l.Namespaces.Value = append(l.Namespaces.Value, namespaces...)
		if !w.Can.SyncerWorkspaces {
			bindings, err := readBindingsAt(ctx, w, url)
			l.Bindings = diagnose.Read(append(l.Bindings.Value, bindings...), cmp.Or(l.Bindings.Err, err))
		}
	}
}

func checkedEndpoints(ctx context.Context, w *kcp.Workspace, l *diagnose.Location) (urls []string, err error) {
	if !w.Can.SyncerWorkspaces {
		if l.Export.Err == nil && l.Export.Value == nil {
			return nil, errors.New("without the export, kcp shows no tenant")
		}
		return tenants.Endpoints(ctx, w, workload.Identity{})
	}
	if len(l.Checked()) == 0 {
		return nil, errors.New("kcp v0.11 shows tenants only through a sync target, and itself releases the finalizers of a deleted one")
	}
	for _, target := range l.Checked() {
		for _, virtual := range target.Status.VirtualWorkspaces {
			urls = append(urls, virtual.SyncerURL)
		}
	}
	return urls, nil
}

// readEndpoint lists the one kind that every virtual workspace has.
func readEndpoint(ctx context.Context, w *kcp.Workspace, url string) ([]*diagnose.Object, error) {
	all, err := w.At(url + "/clusters/*")
	if err != nil {
		return nil, err
	}
	namespaces := readObjects(ctx, all.API, kcp.NamespaceResource, "", "")
	return namespaces.Value, namespaces.Err
}

func readBindingsAt(ctx context.Context, w *kcp.Workspace, url string) (read []diagnose.Binding, err error) {
	all, err := w.At(url + "/clusters/*")
	if err != nil {
		return nil, err
	}
	bindings, err := all.Bindings().List(ctx)
	for _, binding := range bindings {
		read = append(read, describeBinding(w, binding))
	}
	return read, err
}
