package diagnose

import (
	"maps"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// Location is what an operator can read of a location workspace.
type Location struct {
	Run
	// LogicalCluster is the workspace's, or empty if nothing in it tells.
	LogicalCluster string
	// Only names the one target to check, if there is one.
	Only string
	// Targets holds every registered target, also when only one is checked.
	Targets []*Target
	Imports Fact[[]API]
	// Exported holds the APIs that tenants get. On kcp v0.11 it has only those that a target does not accept.
	Exported Fact[[]API]

	Endpoints Fact[[]Endpoint]
	// Held has the tenants' objects that carry a syncer's finalizer.
	Held Fact[[]*Object]

	// Namespaces are those that the virtual workspaces show.
	Namespaces Fact[[]*Object]

	// The next three are read on current kcp only.
	Export   Fact[*Export]
	Lease    Fact[*coordinationv1.Lease]
	Bindings Fact[[]Binding]

	// Cluster is nil when no kubeconfig was given for one.
	Cluster *Cluster
}

// Export is the location's APIExport.
type Export struct {
	// Unclaimed names the claims that a syncer needs and the export does not make.
	Unclaimed []string
	// HidesShards is true if the export's endpoint slice would not list a shard that gets its first binding.
	HidesShards bool
	Conditions  []workload.Condition
}

// Endpoint is a virtual workspace, and how it answered.
type Endpoint struct {
	URL string
	Err error
}

// LocationUnchecked stands for all of a location's checks when its targets cannot be listed.
func LocationUnchecked(err error) Finding { return topic{check: "target"}.unchecked(err) }

// Checked returns the targets that this run is about.
func (l *Location) Checked() []*Target {
	return slices.DeleteFunc(slices.Clone(l.Targets), func(t *Target) bool { return l.Only != "" && t.Name != l.Only })
}

// Check follows the path from each syncer to the tenants, and then looks at the cluster.
func (l *Location) Check() (findings []Finding) {
	if len(l.Checked()) == 0 {
		findings = append(findings, l.noTarget())
	}
	for _, target := range l.Checked() {
		findings = slices.Concat(findings, l.checkTarget(target), l.checkAPIs(target))
	}
	if !l.Can.PublishesAPIs {
		findings = append(findings, l.checkExport())
	}
	if l.Can.NeedsLocationLease() {
		findings = append(findings, l.checkPlacer())
	}
	return slices.Concat(findings, l.checkEndpoints(), l.checkBindings(), l.checkPlacement(),
		l.checkOutlived(), l.checkFinalizers(), l.checkCluster())
}

func (l *Location) noTarget() Finding {
	if l.Only == "" {
		return topic{check: "target"}.is(Failed, "no cluster is registered here").
			advise("Register one:", l.register(variable("NAME"), nil)...)
	}
	var names []string
	for _, target := range l.Targets {
		names = append(names, "there is "+target.Name)
	}
	return topic{"target", l.Only}.is(Failed, "workspace %s has no sync target of this name", l.Path).list(names).
		advise("Run this in the target's location workspace. If that is this one, and it was deleted by mistake, register it again. "+
			"Its syncer adopts what still runs:", l.register(quote(l.Only), l.Cluster.syncerOf(l.identity(l.Only)))...)
}

func (l *Location) identity(name string) workload.Identity {
	return workload.Identity{Cluster: l.LogicalCluster, Name: name}
}

func (l *Location) checkExport() Finding {
	t, export := topic{"export", workload.ExportName}, l.Export.Value
	var problem Finding
	switch {
	case l.Export.Err != nil:
		return t.unchecked(l.Export.Err)
	case export == nil:
		problem = t.is(Failed, "the APIExport does not exist, so nothing syncs and tenants cannot read their objects")
	case len(export.Unclaimed) > 0:
		problem = t.is(Failed, "it does not claim %s, so no syncer sees those", strings.Join(export.Unclaimed, ", "))
	case export.HidesShards:
		problem = t.is(Failed, "its APIExportEndpointSlice is missing or has no path, so no syncer learns of a shard's first tenant")
	case len(falseConditions(export.Conditions)) > 0:
		return t.is(Failed, "kcp does not accept it").list(falseConditions(export.Conditions)).
			inspect(l.kubectl("describe", "apiexports/"+workload.ExportName))
	default:
		return t.is(OK, "it exists, with every claim")
	}
	if len(l.Targets) == 0 {
		return problem.advise("Registering a cluster writes it.")
	}
	return problem.advise("Running sync writes it again, and brings its APIs and objects back:", l.resync(l.Targets[0]))
}

func (l *Location) checkPlacer() Finding {
	t := topic{check: "placer"}
	if l.Lease.Err != nil {
		return t.unchecked(l.Lease.Err)
	}
	if holder := l.holder(l.Lease.Value); holder != "" {
		return t.is(OK, "%s publishes APIs and places namespaces", holder)
	}
	return t.is(Failed, "no syncer holds the location's Lease, so no API is published and no namespace placed").
		advise("Any syncer that runs and has its rights takes it within 30s: see the checks heartbeat and access.")
}

func (l *Location) checkEndpoints() (findings []Finding) {
	if l.Endpoints.Err != nil {
		return []Finding{topic{check: "endpoint"}.unchecked(l.Endpoints.Err)}
	}
	for _, endpoint := range l.Endpoints.Value {
		findings = append(findings, checkEndpoint(endpoint))
	}
	none := topic{check: "endpoint"}.is(Warning, "kcp lists no virtual workspace, which is normal until a workspace has bound the export")
	if l.Can.SyncerWorkspaces {
		none = topic{check: "endpoint"}.is(Failed, "kcp lists no virtual workspace in a sync target's status, so no syncer gets any object").
			advise("kcp's operator must check that each Shard has a virtualWorkspaceURL.")
	}
	return orElse(findings, none)
}

func checkEndpoint(endpoint Endpoint) Finding {
	t := topic{"endpoint", endpoint.URL}
	switch {
	case endpoint.Err == nil:
		return t.is(OK, "it answers")
	case apierrors.IsForbidden(endpoint.Err), apierrors.IsUnauthorized(endpoint.Err):
		return t.unchecked(endpoint.Err)
	}
	return t.is(Failed, "it does not answer from here: %v", endpoint.Err).
		advise("The syncers must reach this URL. kcp's operator sets it with the shard's --shard-virtual-workspace-url.")
}

func (l *Location) checkBindings() (findings []Finding) {
	t := topic{check: "binding"}
	switch {
	case l.Can.SyncerWorkspaces:
		return []Finding{
			t.is(Skipped, "not checked: kcp v0.11 shows an operator no tenant's bindings or Placements; run doctor in that workspace"),
		}
	case l.Bindings.Err != nil:
		return []Finding{t.unchecked(l.Bindings.Err)}
	}
	for _, b := range l.Bindings.Value {
		cluster := b.Annotations[workload.AnnotationCluster]
		if f := l.checkBinding(topic{t.check, cluster + "|" + b.Name}, b, "--server="+l.Server+"/clusters/"+cluster); f.Status != OK {
			findings = append(findings, f)
		}
	}
	return orElse(findings, t.is(OK, "%s, none with a problem", count(len(l.Bindings.Value), "binding")))
}

// checkPlacement makes one finding of all the namespaces that share a reason.
func (l *Location) checkPlacement() (findings []Finding) {
	t := topic{check: "placement"}
	switch {
	case l.Can.SyncerWorkspaces:
		return nil // Unplaced namespaces are hidden with the bindings, which says so.
	case l.Namespaces.Err != nil:
		return []Finding{t.unchecked(l.Namespaces.Err)}
	case l.Bindings.Err != nil:
		return []Finding{t.unchecked(l.Bindings.Err)}
	}
	acceptsClaim := map[string]bool{}
	for _, b := range l.Bindings.Value {
		acceptsClaim[b.Annotations[workload.AnnotationCluster]] = b.DeletionTimestamp == nil && b.claim("namespaces").Usable()
	}
	placed, byMessage := 0, map[string]Finding{}
	for _, namespace := range l.Namespaces.Value {
		if !acceptsClaim[namespace.cluster()] || !isPlaceable(namespace) {
			continue
		}
		placement, _ := placementOf(namespace, l.LogicalCluster)
		f := l.judgePlacement(t, namespace, placement)
		if f.Status == OK {
			placed++
			continue
		}
		f.Details = append(byMessage[string(f.Status)+f.Message].Details, namespace.cluster()+"|"+namespace.Name)
		byMessage[string(f.Status)+f.Message] = f
	}
	for _, key := range slices.Sorted(maps.Keys(byMessage)) {
		f := byMessage[key]
		findings = append(findings, f.list(f.Details).
			advise("Give the location a ready cluster that fits, or have the tenant run doctor in that workspace.").inspect(l.plugin("list")))
	}
	return orElse(findings, t.is(OK, "%s placed, none waiting", count(placed, "namespace")))
}
