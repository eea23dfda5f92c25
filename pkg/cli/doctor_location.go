package cli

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

	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var leaseResource = coordinationv1.SchemeGroupVersion.WithResource("leases")

// readLocation gathers what the checks of a location need. A request that fails becomes a fact too.
func (o *doctorOptions) readLocation(ctx context.Context, w *workspace, run diagnose.Run, served catalogue, targets []*workload.SyncTarget) *diagnose.Location {
	l := &diagnose.Location{Run: run, Only: o.target, LogicalCluster: w.logicalCluster(ctx, targets)}
	for _, target := range targets {
		s, err := w.settingsOf(target)
		l.Targets = append(l.Targets, &diagnose.Target{SyncTarget: target, Resources: diagnose.Read(s.Resources, err), OwnKubeconfig: s.OwnKubeconfig, Replicas: s.Replicas})
	}
	if !w.legacy {
		l.Lease = diagnose.Read(clientFor[coordinationv1.Lease](w, leaseResource, metav1.NamespaceDefault).find(ctx, locationLease))
		l.Export = diagnose.Read(w.readExport(ctx))
	}
	// Heartbeats and Leases were read by now, so a slow remainder does not make them look old.
	l.Now = time.Now()
	l.Imports = diagnose.Read(w.readImports(ctx))
	l.Exported = diagnose.Read(w.readExported(ctx, l.Checked()))
	for _, target := range l.Checked() {
		target.Access, target.TokenGone = diagnose.Read(w.readAccess(ctx, target.SyncTarget)), w.lostToken(ctx, target.SyncTarget)
		target.Native = slices.DeleteFunc(slices.Clone(target.Resources.Value), func(resource string) bool {
			_, found := served.lookUp(resource)
			return !found
		})
	}
	if o.cluster != nil {
		o.readCluster(ctx, w, l)
	}
	w.readTenants(ctx, l)
	return l
}

func (w *workspace) logicalCluster(ctx context.Context, targets []*workload.SyncTarget) string {
	if len(targets) > 0 {
		return targets[0].Identity().Cluster
	}
	for resource, name := range map[schema.GroupVersionResource]string{logicalClusterResource: "cluster", w.apis("apiexports"): exportName} {
		if object, err := clientFor[metav1.PartialObjectMetadata](w, resource, "").get(ctx, name); err == nil {
			return object.Annotations[workload.AnnotationCluster]
		}
	}
	return ""
}

func (w *workspace) readExport(ctx context.Context) (*diagnose.Export, error) {
	export, err := w.exports().find(ctx, exportName)
	if export == nil {
		return nil, err
	}
	return &diagnose.Export{Unclaimed: w.lackedClaims(export.Spec.PermissionClaims, ""), Conditions: export.Status.Conditions}, nil
}

// lackedClaims names the claims that a syncer needs and that are not among these, in that state.
func (f flavour) lackedClaims(claims []claim, state string) (lacked []string) {
	for _, needed := range f.exportClaims(false) {
		if !slices.ContainsFunc(claims, func(c claim) bool {
			return c.Group == needed.Group && c.Resource == needed.Resource && c.State == state
		}) {
			lacked = append(lacked, needed.Resource)
		}
	}
	return lacked
}

// readAccess asks kcp what the syncer may do, so that rights granted in any way count.
func (w *workspace) readAccess(ctx context.Context, target *workload.SyncTarget) (*diagnose.Access, error) {
	s, _ := w.settingsOf(target) // Damaged settings have a finding of their own.
	id, rules := target.Identity(), map[string][]rbacv1.PolicyRule{"": w.syncerRules(target.Name)}
	if !w.legacy {
		rules[metav1.NamespaceDefault] = leaseRules()
	}
	switch {
	case s.KCPUser != "":
		return w.review(ctx, authorizationv1.SubjectAccessReviewSpec{User: s.KCPUser, Groups: []string{"system:authenticated"}}, rules)
	case s.OwnKubeconfig:
		return nil, nil
	}
	// kcp takes a ServiceAccount for a stranger unless it names its workspace. The key was renamed between releases.
	home := authorizationv1.ExtraValue{id.Cluster}
	return w.reviewAccount(ctx, s.KCPNamespace, id.SyncerID(), rules,
		map[string]authorizationv1.ExtraValue{"authentication.kubernetes.io/cluster-name": home, "authentication.kcp.io/cluster-name": home})
}

// lostToken is false for an operator who may not read Secrets, and for a target of the stock plugin, whose token has another name.
func (w *workspace) lostToken(ctx context.Context, target *workload.SyncTarget) bool {
	s, err := w.settingsOf(target)
	if err != nil || s.OwnKubeconfig || target.Annotations[workload.AnnotationSettings] == "" {
		return false
	}
	_, err = clientFor[metav1.PartialObjectMetadata](w, secretResource, s.KCPNamespace).get(ctx, tokenSecretName(target.Identity()))
	return apierrors.IsNotFound(err)
}

// readTenants reads what the virtual workspaces show of the tenants.
func (w *workspace) readTenants(ctx context.Context, l *diagnose.Location) {
	urls, err := w.checkedEndpoints(ctx, l)
	l.Endpoints.Err, l.Held.Err, l.Bindings.Err, l.Namespaces.Err = err, err, err, err
	for _, url := range urls {
		namespaces, err := w.readEndpoint(ctx, url)
		l.Endpoints.Value = append(l.Endpoints.Value, diagnose.Endpoint{URL: url, Err: err})
		if err != nil {
			err = fmt.Errorf("the endpoint %s shows you nothing", url)
			l.Held.Err, l.Bindings.Err, l.Namespaces.Err = err, err, err
			continue
		}
		l.Held.Err = errors.Join(l.Held.Err, w.eachFinalizable(ctx, url, func(resource schema.GroupVersionResource, content *unstructured.Unstructured) {
			if object := diagnose.NewObject(resource.GroupResource(), content); object.IsHeld() {
				l.Held.Value = append(l.Held.Value, object)
			}
		}))
		if !w.legacy {
			bindings, err := w.readBindingsAt(ctx, url)
			l.Bindings = diagnose.Read(append(l.Bindings.Value, bindings...), cmp.Or(l.Bindings.Err, err))
			l.Namespaces.Value = append(l.Namespaces.Value, namespaces...)
		}
	}
}

func (w *workspace) checkedEndpoints(ctx context.Context, l *diagnose.Location) (urls []string, err error) {
	if !w.legacy {
		if l.Export.Err == nil && l.Export.Value == nil {
			return nil, errors.New("without the export, kcp shows no tenant")
		}
		return w.endpoints(ctx, workload.Identity{})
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
func (w *workspace) readEndpoint(ctx context.Context, url string) ([]*diagnose.Object, error) {
	all, err := w.at(url + "/clusters/*")
	if err != nil {
		return nil, err
	}
	namespaces := all.objects(ctx, namespaceResource, "", "")
	return namespaces.Value, namespaces.Err
}

func (w *workspace) readBindingsAt(ctx context.Context, url string) (read []diagnose.Binding, err error) {
	all, err := w.at(url + "/clusters/*")
	if err != nil {
		return nil, err
	}
	bindings, err := all.bindings().list(ctx)
	for _, binding := range bindings {
		read = append(read, w.describeBinding(binding))
	}
	return read, err
}
