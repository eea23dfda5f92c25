package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/diagnose"
)

// readWorkspace reads how a tenant's workspace is tied to its locations.
func (w *workspace) readWorkspace(ctx context.Context, run diagnose.Run, served catalogue) *diagnose.Workspace {
	tenant := &diagnose.Workspace{Run: run, Served: served.names()}
	var locations []string
	if w.legacy {
		placements, err := w.placements().list(ctx)
		tenant.Placements.Err = err
		for _, p := range placements {
			location := cmp.Or(p.Spec.LocationWorkspace, w.path)
			tenant.Placements.Value = append(tenant.Placements.Value, diagnose.Placement{Name: p.Name, Location: location, Conditions: p.Status.Conditions})
			locations = append(locations, location)
		}
	}
	bindings, err := w.bindings().list(ctx)
	tenant.Bindings.Err = err
	for _, binding := range bindings {
		if w.bindsWorkloads(binding, locations) {
			tenant.Bindings.Value = append(tenant.Bindings.Value, w.describeBinding(binding))
			if !w.legacy {
				locations = append(locations, cmp.Or(binding.Spec.Reference.Export.Path, w.path))
			}
		}
	}
	for _, location := range sortedSet(locations) {
		tenant.Targets = append(tenant.Targets, w.targetsOf(ctx, location)...)
	}
	return tenant
}

// bindsWorkloads tells a location's exports from kcp's own and from other providers'.
func (w *workspace) bindsWorkloads(binding *apiBinding, placedIn []string) bool {
	export := binding.Spec.Reference.Export
	if !w.legacy {
		return export.Name == exportName
	}
	// kcp v0.11 binds every location to its own export, which makes it no tenant.
	if slices.Contains(placedIn, cmp.Or(export.Path, w.path)) && !strings.HasSuffix(export.Name, ".kcp.io") {
		return true
	}
	return export.Path != "" && export.Name == exportName
}

func (w *workspace) describeBinding(binding *apiBinding) diagnose.Binding {
	export := binding.Spec.Reference.Export
	b := diagnose.Binding{
		ObjectMeta: binding.ObjectMeta, Location: cmp.Or(export.Path, w.path), LocationCluster: binding.Status.ExportCluster, Export: export.Name,
		Phase: binding.Status.Phase, Conditions: binding.Status.Conditions,
	}
	for _, resource := range binding.Status.BoundResources {
		b.Resources = append(b.Resources, schema.GroupResource(resource).String())
	}
	slices.Sort(b.Resources)
	if !w.legacy {
		b.Unaccepted = w.lackedClaims(binding.Spec.PermissionClaims, "Accepted")
	}
	return b
}

// readContents adds every namespace and synced object.
func (w *workspace) readContents(ctx context.Context, tenant *diagnose.Workspace, served catalogue) {
	tenant.Namespaces, tenant.Objects = w.objects(ctx, namespaceResource, "", ""), map[string]diagnose.Fact[[]*diagnose.Object]{}
	for _, name := range tenant.Synced() {
		if resource, found := served.lookUp(name); found {
			tenant.Objects[name] = w.objects(ctx, resource, "", "")
		}
	}
}
