package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// readWorkspace reads how a tenant's workspace is tied to its locations.
func readWorkspace(ctx context.Context, w *kcp.Workspace, run diagnose.Run, served catalogue) *diagnose.Workspace {
	tenant := &diagnose.Workspace{Run: run, Served: served.names()}
	var locations []string
	if w.Can.PlacesNamespaces {
		placements, err := w.Placements().List(ctx)
		tenant.Placements.Err = err
		for _, p := range placements {
			location := cmp.Or(p.Spec.LocationWorkspace, w.Path)
			tenant.Placements.Value = append(tenant.Placements.Value,
				diagnose.Placement{Name: p.Name, Location: location, Conditions: p.Status.Conditions})
			locations = append(locations, location)
		}
	}
	bindings, err := w.Bindings().List(ctx)
	tenant.Bindings.Err = err
	for _, binding := range bindings {
		if bindsWorkloads(w, binding, locations) {
			tenant.Bindings.Value = append(tenant.Bindings.Value, describeBinding(w, binding))
			if !w.Can.PlacesNamespaces {
				locations = append(locations, cmp.Or(binding.Spec.Reference.Export.Path, w.Path))
			}
		}
	}
	offered, _, _ := w.OfferedGateway(ctx) // The check of the bindings reports why they cannot be read.
	tenant.OfferedGateway = offered.URL
	for _, location := range sets.List(sets.New(locations...)) {
		tenant.Targets = append(tenant.Targets, w.TargetsOf(ctx, location)...)
	}
	return tenant
}

// bindsWorkloads tells a location's exports from kcp's own and from other providers'.
func bindsWorkloads(w *kcp.Workspace, binding *kcp.APIBinding, placedIn []string) bool {
	export := binding.Spec.Reference.Export
	if !w.Can.PublishesAPIs {
		return export.Name == workload.ExportName
	}
	// kcp v0.11 binds every location to its own export, which makes it no tenant.
	if slices.Contains(placedIn, cmp.Or(export.Path, w.Path)) && !strings.HasSuffix(export.Name, ".kcp.io") {
		return true
	}
	return export.Path != "" && export.Name == workload.ExportName
}

func describeBinding(w *kcp.Workspace, binding *kcp.APIBinding) diagnose.Binding {
	export := binding.Spec.Reference.Export
	b := diagnose.Binding{
		ObjectMeta: binding.ObjectMeta, Location: cmp.Or(export.Path, w.Path),
		LocationCluster: binding.Status.ExportCluster, Export: export.Name,
		Phase: binding.Status.Phase, Conditions: binding.Status.Conditions,
	}
	for _, resource := range binding.Status.BoundResources {
		b.Resources = append(b.Resources, schema.GroupResource(resource).String())
	}
	slices.Sort(b.Resources)
	if !w.Can.SyncerWorkspaces {
		b.Claims, b.Offered = &binding.Spec.PermissionClaims, binding.Status.Offered
	}
	return b
}

// readContents adds every namespace and synced object.
func readContents(ctx context.Context, w *kcp.Workspace, tenant *diagnose.Workspace, served catalogue) {
	tenant.Namespaces, tenant.Objects = readObjects(ctx, w.API, kcp.NamespaceResource, "", ""), map[string]diagnose.Fact[[]*diagnose.Object]{}
	tenant.Webhooks = diagnose.Read(readWebhooks(ctx, w))
	for _, name := range tenant.Synced() {
		if resource, found := served.lookUp(name); found {
			tenant.Objects[name] = readObjects(ctx, w.API, resource, "", "")
		}
	}
}
