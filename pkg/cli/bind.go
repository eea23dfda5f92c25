package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/pkg/apis/workload"
)

type bindOptions struct {
	name, selector, namespaceSelector string
	apiExports, locationSelectors     []string
	timeout                           time.Duration
	events                            bool

	changed func(flag string) bool

	// Set by complete.
	location string
	exports  []exportReference
	places   placement
}

func newBindCommand(c *connection) *cobra.Command {
	o := &bindOptions{}
	cmd := &cobra.Command{
		Use:   "bind LOCATION-WORKSPACE",
		Short: "Let this workspace run workloads on the clusters of a location",
		Long: `Give this workspace the APIs of a location workspace, and wait until they can be used.

This lets the location's syncers read the namespaces, ConfigMaps, Secrets and ServiceAccounts of this workspace.`,
		Example: `  # Run workloads on any cluster of the location.
  kubectl kcp workload bind root:locations

  # Run them only on clusters with a label.
  kubectl kcp workload bind root:locations --selector region=eu`,
		Args:              oneArgument("the path of a location workspace"),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(args[0]) },
		RunE:              c.run(o.run),
	}
	f := cmd.Flags()
	o.changed = f.Changed
	f.StringVarP(&o.selector, "selector", "l", "", "A label selector over the location's sync targets; empty for all")
	f.BoolVar(&o.events, "events", false, "Accept the Events that the location relays from its clusters; needs kcp v0.29 or later")
	f.StringVar(&o.name, "name", "", "The name of the APIBinding, or on kcp v0.11 of the Placement")
	f.DurationVar(&o.timeout, "timeout", 2*time.Minute, "How long to wait for the APIs; 0 does not wait")
	f.StringArrayVar(&o.apiExports, "apiexports", nil, "On kcp v0.11, the exports to bind, as WORKSPACE:NAME (default: those that the location's targets serve)")
	f.StringArrayVar(&o.locationSelectors, "location-selectors", nil, "On kcp v0.11, a label selector over Locations; repeat it for alternatives")
	f.StringVar(&o.namespaceSelector, "namespace-selector", "", "On kcp v0.11, a label selector over the namespaces to place")
	return cmd
}

func (o *bindOptions) complete(location string) error {
	var pathErr, exportsErr error
	o.location, pathErr = parsePath(location)
	o.exports, exportsErr = parseExports(o.apiExports)
	errs := []error{pathErr, exportsErr, o.completePlacement()}
	if selector, err := labels.Parse(o.selector); err != nil {
		errs = append(errs, fmt.Errorf("--selector: %q is not a label selector, such as region=eu: %w", o.selector, err))
	} else {
		o.selector = selector.String()
	}
	if o.name != "" && len(validation.IsDNS1123Subdomain(o.name)) > 0 {
		errs = append(errs, fmt.Errorf("--name: %q is not an object name; use lower-case letters, digits, hyphens and dots", o.name))
	}
	if o.timeout < 0 {
		errs = append(errs, errors.New("--timeout must not be negative"))
	}
	return errors.Join(errs...)
}

func (o *bindOptions) run(ctx context.Context, w *workspace, _ string) error {
	if o.events {
		if err := w.checkEventsClaim(ctx, "--events"); err != nil {
			return err
		}
	}
	bind := o.bindExport
	if w.legacy {
		bind = o.bindCompute
	}
	bound, err := bind(ctx, w)
	if err != nil {
		return err
	}
	if o.timeout == 0 {
		w.printf("Bound to %s; its APIs may not be usable yet.", o.location)
		return nil
	}
	var resources []string
	err = w.await(ctx, o.timeout, func() (missing string, err error) {
		resources, missing, err = bound.usable(ctx, w)
		return missing, err
	})
	if err != nil {
		return fmt.Errorf("%w\nThe binding stays in place; run this command again to go on waiting", err)
	}
	if w.legacy {
		// kcp v0.11 serves Pods, but never hands one to a syncer.
		resources = slices.DeleteFunc(resources, func(resource string) bool { return resource == "pods" })
	}
	w.printf("Bound to %s. Ready to use: %s", o.location, strings.Join(resources, ", "))
	return nil
}

// bindExport binds the location's one export, on current kcp.
func (o *bindOptions) bindExport(ctx context.Context, w *workspace) (*bound, error) {
	if o.changed("location-selectors") || o.changed("namespace-selector") {
		return nil, errors.New("--location-selectors and --namespace-selector are for kcp v0.11; choose clusters with --selector")
	}
	if o.changed("apiexports") {
		w.warnf("--apiexports is for kcp v0.11; here a location has the one export %q", exportName)
	}
	wanted := w.newBinding(cmp.Or(o.name, exportName), exportReference{Path: o.location, Name: exportName})
	wanted.Spec.PermissionClaims = w.acceptedClaims(o.events)
	if o.selector != "" {
		wanted.Annotations = map[string]string{workload.AnnotationSelector: o.selector}
	}
	var binding *apiBinding
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if binding, err = w.ensureBinding(ctx, wanted); err != nil {
			return err
		}
		return o.updateBinding(ctx, w, binding)
	})
	if err != nil {
		return nil, err
	}
	return &bound{location: o.location, bindings: []string{binding.Name}, wholeOffer: true, growing: true}, nil
}

// updateBinding accepts any withdrawn claim again, and applies a new selector.
func (o *bindOptions) updateBinding(ctx context.Context, w *workspace, binding *apiBinding) error {
	claims := withClaims(binding.Spec.PermissionClaims, w.acceptedClaims(o.events))
	sameClaims := slices.EqualFunc(claims, binding.Spec.PermissionClaims, func(a, b claim) bool { return a.State == b.State && a.All == b.All })
	sameSelector := !o.changed("selector") || binding.Annotations[workload.AnnotationSelector] == o.selector
	if sameClaims && sameSelector {
		return nil
	}
	metadata := fields{"resourceVersion": binding.ResourceVersion}
	if !sameSelector {
		annotations := fields{workload.AnnotationSelector: nil}
		if o.selector != "" {
			annotations[workload.AnnotationSelector] = o.selector
		}
		metadata["annotations"] = annotations
	}
	_, err := w.bindings().patch(ctx, binding.Name, fields{"metadata": metadata, "spec": fields{"permissionClaims": claims}})
	return w.explainBindError(err, binding.Spec.Reference.Export)
}

func (w *workspace) bindings() client[apiBinding] {
	return clientFor[apiBinding](w, w.apis("apibindings"), "")
}

func (f flavour) newBinding(name string, export exportReference) *apiBinding {
	binding := &apiBinding{TypeMeta: typeMeta(f.apis("apibindings"), "APIBinding"), ObjectMeta: metav1.ObjectMeta{Name: name}}
	binding.Spec.Reference.Export = export
	return binding
}

// ensureBinding returns the workspace's binding to the export, whatever its name, or creates it.
func (w *workspace) ensureBinding(ctx context.Context, wanted *apiBinding) (*apiBinding, error) {
	export := wanted.Spec.Reference.Export
	existing, err := w.bindings().list(ctx)
	if err != nil {
		return nil, w.explainBindError(err, export)
	}
	for _, binding := range existing {
		if reference := binding.Spec.Reference.Export; reference.Name != export.Name || cmp.Or(reference.Path, w.path) != export.Path {
			continue
		}
		if binding.DeletionTimestamp != nil {
			return nil, fmt.Errorf("APIBinding %s is being deleted; run this again once it is gone", binding.Name)
		}
		return binding, nil
	}
	if i := slices.IndexFunc(existing, func(b *apiBinding) bool { return b.Name == wanted.Name }); i >= 0 {
		return nil, fmt.Errorf("APIBinding %s already binds %s, and a workspace can get each API from one export only; use another workspace, or delete that binding, which deletes its objects",
			wanted.Name, existing[i].Spec.Reference.Export)
	}
	created, err := w.bindings().create(ctx, wanted)
	return created, w.explainBindError(err, export)
}

// explainBindError says who can grant what is missing. kcp gives the same
// answer for an export that does not exist as for one that we may not bind.
func (w *workspace) explainBindError(err error, export exportReference) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	if !strings.Contains(err.Error(), "permission to bind") {
		return fmt.Errorf("%w\nAn admin of workspace %s can bind it for you, or let you list, get, create and patch its apibindings", err, w.path)
	}
	return fmt.Errorf(`you may not bind %s, or it does not exist.
Check that an operator has run "%s sync" in %s. They can then let you in by running there:
  kubectl create clusterrolebinding NAME --clusterrole=%s --user=YOU
kcp said: %w`, export, commandName, export.Path, bindRole, err)
}
