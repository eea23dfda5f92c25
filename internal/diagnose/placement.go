package diagnose

import (
	"maps"
	"slices"
	"strings"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// isPlaceable reports whether a namespace is meant to run somewhere.
func isPlaceable(namespace *Object) bool {
	return !workload.IsSystemNamespace(namespace.Name) && namespace.DeletionTimestamp == nil && !namespace.flag(workload.AnnotationExclude)
}

// placementOf returns what a location decided for a namespace on current kcp, and that
// location's logical cluster. Asked for no location, it takes the first that has decided.
func placementOf(namespace *Object, location string) (workload.Placement, string) {
	for _, key := range slices.Sorted(maps.Keys(namespace.Annotations)) {
		cluster, found := strings.CutPrefix(key, workload.AnnotationPlacementPrefix)
		placement, decided := workload.ParsePlacement(namespace.Annotations[key])
		if found && decided && (location == "" || location == cluster) {
			return placement, cluster
		}
	}
	return workload.Placement{}, location
}

func (r Run) judgePlacement(t topic, namespace *Object, p workload.Placement) Finding {
	switch {
	case p.Target == nil && p.Reason == "":
		return t.is(r.waitingOrStuck(namespace.CreationTimestamp.Time), "not placed: no syncer of the location has decided on it")
	case p.Target == nil:
		return t.is(Failed, "not placed: %s", p.Reason)
	case p.Next != nil && p.Arrival.Awaiting != "":
		return t.is(Waiting, "on %s: %s; waiting for %s", p.Target.Name, p.Reason, p.Arrival.Awaiting)
	case p.Next != nil:
		return t.is(Waiting, "on %s: %s", p.Target.Name, p.Reason)
	case p.Reason != "":
		return t.is(Warning, "on %s: %s", p.Target.Name, p.Reason)
	}
	return t.is(OK, "on %s", p.Target.Name)
}

// labelledTargets returns the targets on which kcp v0.11 has placed an object, and those that it must leave.
func labelledTargets(o *Object) (staying, leaving []string) {
	for _, label := range slices.Sorted(maps.Keys(o.Labels)) {
		switch key, found := strings.CutPrefix(label, workload.LabelStatePrefix); {
		case !found || o.Labels[label] != workload.StateSync:
		case o.Annotations[workload.AnnotationRemovalPrefix+key] != "":
			leaving = append(leaving, key)
		default:
			staying = append(staying, key)
		}
	}
	return staying, leaving
}
