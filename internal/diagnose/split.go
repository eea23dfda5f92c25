package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// checkSplit warns of namespaces that should be on one cluster, and are not.
func (w *Workspace) checkSplit() []Finding {
	binding := w.binding()
	if w.Can.PlacesNamespaces || (&kube.Object{ObjectMeta: binding.ObjectMeta}).Flag(workload.AnnotationSpread) {
		return nil
	}
	byTarget := map[string][]string{}
	for _, namespace := range w.Namespaces.Value {
		_, ownSelector := namespace.Annotations[workload.AnnotationSelector]
		if placement, _ := placementOf(namespace, binding.LocationCluster); placement.Target != nil && isPlaceable(namespace) && !ownSelector {
			name := cmp.Or(placement.Next, placement.Target).Name
			byTarget[name] = append(byTarget[name], namespace.Name)
		}
	}
	if len(byTarget) < 2 {
		return nil
	}
	var details []string
	for _, name := range slices.Sorted(maps.Keys(byTarget)) {
		details = append(details, name+": "+strings.Join(byTarget[name], ", "))
	}
	return []Finding{topic{check: "together"}.is(Warning, "the workspace is split over %d clusters, and the Services on one do not resolve on another", len(byTarget)).
		list(details).advise("Nothing is moved unasked. To bring it together, bind with a --selector that only one of them matches. If it is meant to be spread:",
		w.plugin("bind", binding.Location, "--spread"))}
}
