package bind

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// completePlacement builds the Placement that kcp v0.11 needs beside the bindings.
func (o *bindOptions) completePlacement() error {
	var errs []error
	parse := func(flag, text string) metav1.LabelSelector {
		selector, err := metav1.ParseToLabelSelector(text)
		if err != nil {
			errs = append(errs, fmt.Errorf("--%s: %q is not a label selector, such as region=eu: %w", flag, text, err))
			return metav1.LabelSelector{}
		}
		return *selector
	}
	o.places.TypeMeta = remote.TypeMeta(kcp.PlacementResource, "Placement")
	o.places.Name = cmp.Or(o.name, "placement-"+shortHash(o.location))
	spec := &o.places.Spec
	spec.LocationWorkspace = o.location
	spec.LocationResource = metav1.GroupVersionResource(workload.SyncTargets)
	spec.NamespaceSelector = parse("namespace-selector", o.namespaceSelector)
	for _, text := range o.locationSelectors {
		spec.LocationSelectors = append(spec.LocationSelectors, parse("location-selectors", text))
	}
	if len(spec.LocationSelectors) == 0 {
		spec.LocationSelectors = []metav1.LabelSelector{{}}
	}
	return errors.Join(errs...)
}

// bindCompute binds the exports and creates a Placement, on kcp v0.11.
func (o *bindOptions) bindCompute(ctx context.Context, w *kcp.Workspace) (*bound, error) {
	if o.selector != "" {
		return nil, errors.New("kcp v0.11 places by Location, not by sync target; use --location-selectors in place of --selector")
	}
	if o.changed("spread") {
		return nil, errors.New("--spread is not for kcp v0.11, which places the namespaces of one Placement on one cluster")
	}
	result := &bound{location: o.location, wholeOffer: len(o.exports) == 0}
	exports := o.exports
	if len(exports) == 0 {
		exports = commonExports(o.location, w.TargetsOf(ctx, o.location))
	}
	for _, export := range exports {
		binding, err := ensureBinding(ctx, w, newBinding(w, export.Name+"-"+shortHash(export.Path), export))
		if err != nil {
			return nil, err
		}
		result.bindings = append(result.bindings, binding.Name)
		result.growing = result.growing || export.Path == o.location
	}
	var err error
	if result.placementName, err = o.ensurePlacement(ctx, w); err != nil {
		return nil, fmt.Errorf("writing the Placement: %w", err)
	}
	return result, nil
}

// commonExports returns the exports that every target serves: binding any other
// would rule some of them out. With nothing to go by, it is the stock default.
func commonExports(location string, targets []*workload.SyncTarget) []kcp.ExportReference {
	var common []kcp.ExportReference
	for i, target := range targets {
		var served []kcp.ExportReference
		for _, export := range target.Spec.SupportedAPIExports {
			served = append(served, kcp.ExportReference{Path: cmp.Or(export.Path, location), Name: export.Export})
		}
		if i == 0 {
			common = served
		}
		common = slices.DeleteFunc(common, func(e kcp.ExportReference) bool { return !slices.Contains(served, e) })
	}
	if len(common) == 0 {
		return []kcp.ExportReference{kcp.RootCompute}
	}
	return common
}

// ensurePlacement reuses a Placement for the location, since a second one would run everything twice.
func (o *bindOptions) ensurePlacement(ctx context.Context, w *kcp.Workspace) (string, error) {
	existing, err := w.Placements().List(ctx)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(existing, func(p *kcp.Placement) bool {
		return p.Spec.LocationWorkspace == o.location && (o.name == "" || p.Name == o.name)
	})
	if i < 0 {
		_, err := w.Placements().Create(ctx, &o.places)
		return o.places.Name, err
	}
	spec := remote.Fields{}
	if o.changed("location-selectors") {
		spec["locationSelectors"] = o.places.Spec.LocationSelectors
	}
	if o.changed("namespace-selector") {
		spec["namespaceSelector"] = selectorPatch(existing[i].Spec.NamespaceSelector, o.places.Spec.NamespaceSelector)
	}
	if len(spec) > 0 {
		_, err = w.Placements().Patch(ctx, existing[i].Name, remote.Fields{"spec": spec})
	}
	return existing[i].Name, err
}

// selectorPatch replaces a selector. A merge patch keeps old labels unless it names them.
func selectorPatch(from, to metav1.LabelSelector) remote.Fields {
	matchLabels := remote.Fields{}
	for key := range from.MatchLabels {
		matchLabels[key] = nil
	}
	for key, value := range to.MatchLabels {
		matchLabels[key] = value
	}
	return remote.Fields{"matchLabels": matchLabels, "matchExpressions": to.MatchExpressions}
}

func shortHash(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }
