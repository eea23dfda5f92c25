package syncsettings

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// defaults are what a target offers on current kcp, in the steps in which they were added. On kcp v0.11 the export root:compute:kubernetes decides.
var defaults = []struct{ resources, shown []string }{
	{resources: []string{
		"cronjobs.batch", "deployments.apps", "horizontalpodautoscalers.autoscaling", "ingresses.networking.k8s.io", "jobs.batch",
		"persistentvolumeclaims", "pods", "replicasets.apps", "services", "statefulsets.apps",
	}},
	{
		resources: []string{
			"daemonsets.apps", "endpoints", "endpointslices.discovery.k8s.io", "networkpolicies.networking.k8s.io",
			"poddisruptionbudgets.policy", "replicationcontrollers",
		},
		shown: []string{"controllerrevisions.apps", "ingressclasses.networking.k8s.io", "storageclasses.storage.k8s.io"},
	},
	{resources: []string{"limitranges", "resourcequotas"}},
	{resources: []string{"podtemplates"}},
}

// WithNewDefaults adds the defaults that are newer than the settings, unless the operator has chosen to do without some of the older.
func (s Settings) WithNewDefaults() Settings {
	for ; s.DefaultsVersion+1 < len(defaults); s.DefaultsVersion++ {
		if had, next := defaults[s.DefaultsVersion], defaults[s.DefaultsVersion+1]; sets.New(s.Resources...).HasAll(had.resources...) {
			s = s.With(next.resources, next.shown)
		}
	}
	return s
}

// With adds resources. One that is synced is never only shown.
func (s Settings) With(resources, shown []string) Settings {
	s.Resources = sets.List(sets.New(slices.Concat(s.Resources, resources)...))
	s.Shown = sets.List(sets.New(slices.Concat(s.Shown, shown)...).Delete(s.Resources...))
	return s
}
