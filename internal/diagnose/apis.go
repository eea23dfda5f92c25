package diagnose

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/apischema"
)

// API is one version of one resource, as a target has imported it or as it is exported.
type API struct {
	// Target is empty for an exported API.
	Target, Resource, Version string
	Schema                    *apischema.Schema
}

func apisOf(all []API, target, resource string) []API {
	return slices.DeleteFunc(slices.Clone(all), func(a API) bool { return a.Target != target || a.Resource != resource })
}

func (l *Location) checkAPIs(target *Target) (findings []Finding) {
	t := topic{"api", target.Name}
	if l.Imports.Err != nil {
		return []Finding{t.unchecked(l.Imports.Err)}
	}
	if target.Status.LastSyncerHeartbeatTime == nil {
		return []Finding{t.is(Unchecked, "not checked: nothing is imported until its syncer has run")}
	}
	resources := map[string]bool{}
	for _, resource := range target.Resources.Value {
		resources[resource] = !slices.Contains(target.Native, resource)
	}
	for _, resource := range target.Status.SyncedResources {
		// A kind that is only shown must never be advised for --resources, with which tenants could write it.
		name := resource.GroupResource().String()
		resources[name] = resources[name] || !slices.ContainsFunc(l.Targets, func(t *Target) bool { return slices.Contains(t.Shown, name) })
	}
	var well []string
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		if !resources[resource] {
			continue
		}
		if f := l.checkAPI(target, resource); f.Status == OK {
			well = append(well, resource)
		} else {
			findings = append(findings, f)
		}
	}
	if len(well) > 0 {
		findings = append(findings, t.is(OK, "imported and compatible: %s", strings.Join(well, ", ")))
	}
	return orElse(findings, t.is(Warning, "it syncs no API besides ConfigMaps and Secrets"))
}

func (l *Location) checkAPI(target *Target, resource string) Finding {
	t, state := topic{"api", target.Name + "/" + resource}, target.ResourceState(schema.ParseGroupResource(resource))
	imported, exported := apisOf(l.Imports.Value, target.Name, resource), apisOf(l.Exported.Value, "", resource)
	switch {
	case !l.Can.PublishesAPIs && target.Resources.Err == nil && !target.Unrecorded && !slices.Contains(target.Resources.Value, resource):
		return l.notGiven(t, target, resource, state)
	case len(imported) == 0:
		return t.is(Failed, "the syncer has not imported it").
			advise("The cluster must serve it, and the syncer must run with it in --resources. " +
				"The condition APIsImported and the check served say which is lacking.")
	case l.Can.PublishesAPIs && state == workload.ResourceAccepted:
		return t.is(OK, "kcp accepts it")
	case l.Can.PublishesAPIs:
		return l.notAccepted(t, target, state, exported, imported)
	case l.Exported.Err != nil:
		return t.unchecked(l.Exported.Err)
	case len(exported) == 0:
		return t.is(Failed, "it is imported, but tenants do not have it").
			advise("Every active target must import it, with schemas that agree: see the condition APIsExported.")
	}
	differences := compareAPIs(exported, imported, false)
	switch {
	case state != workload.ResourceAccepted:
		return t.is(Failed, "the syncer does not say that it serves it (state %q), so no namespace that holds it comes here", state).
			list(differences).
			advise("The conditions APIsCompatible and Syncing say why.")
	case len(differences) > 0:
		return t.is(Warning, "the cluster's schema differs from the one that tenants have").list(differences).
			advise("An object that sets a field which the cluster lacks shows an error. Install the same definition in every cluster.")
	}
	return t.is(OK, "it is as exported")
}

// notGiven is for an API that the location exports and this target was not told to sync.
func (l *Location) notGiven(t topic, target *Target, resource, state string) Finding {
	f := t.is(Warning, "it is exported but not in this target's --resources, so no namespace that holds it comes here")
	if state != workload.ResourceIncompatible {
		f = t.is(Failed, "it was dropped from this target's --resources, while sources of it may have copies, "+
			"which the syncer has no rights to remove")
	}
	return f.advise("To serve it here:", l.reinstall(target, "--resources="+resource)...)
}

// notAccepted works out the reason for a verdict of kcp v0.11, which gives none.
func (l *Location) notAccepted(t topic, target *Target, state string, exported, imported []API) Finding {
	const advice = "Until then kcp places nothing here. Our syncer shapes its imports to fit, and the stock one does not. "
	f := t.is(Failed, "kcp does not accept its import (state %q)", state)
	if l.Exported.Err != nil {
		f.Details = []string{"the fields were not compared: " + l.Exported.Err.Error()}
	} else {
		f = f.list(compareAPIs(exported, imported, true))
	}
	if target.Condition(workload.ConditionSyncing).Status != "" {
		return f.advise(advice + "Give the cluster's CRD these fields back; with several targets, kcp may have judged another's import.")
	}
	return f.advise(advice+"To change over, set IMAGE to our syncer's:",
		l.install(quote(target.Name)+ownKubeconfig(target), l.SyncerOf(target), false)...)
}
