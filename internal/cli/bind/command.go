// Package bind is the command bind, which gives a workspace the APIs of a location.
package bind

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

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/pkg/apis/workload"
)

type bindOptions struct {
	name, selector, namespaceSelector string
	apiExports, locationSelectors     []string
	timeout                           time.Duration
	events, webhooks, spread          bool

	changed func(flag string) bool

	// Set by complete.
	location string
	exports  []kcp.ExportReference
	places   kcp.Placement
}

// NewCommand returns the command bind.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &bindOptions{}
	cmd := &cobra.Command{
		Use:   "bind LOCATION-WORKSPACE",
		Short: "Let this workspace run workloads on the clusters of a location",
		Long: `Give this workspace the APIs of a location workspace, and wait until they can be used.

This lets the location's syncers read the namespaces, ConfigMaps, Secrets and ServiceAccounts of this workspace.
Where the location offers it, they also enforce its ResourceQuotas, and point its webhooks and CRDs at the gateway.

A syncer must have run in the location. With --timeout=0, the claims for ResourceQuotas and webhooks are not accepted.
Running it again accepts withdrawn claims, but keeps an earlier --selector, --spread or --webhooks=false.

On current kcp it creates the APIBinding "kubernetes". On kcp v0.11 it creates a binding for each export, and a Placement. A tenant who
may not list the targets there gets only root:compute:kubernetes, and adds WORKSPACE:kubernetes to --apiexports for the operator's own kinds.`,
		Example: `  # Run workloads on any cluster of the location.
  kubectl kcp workload bind root:locations

  # Run them only on clusters with a label.
  kubectl kcp workload bind root:locations --selector region=eu`,
		Args:              arguments.One("the path of a location workspace"),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(args[0]) },
		RunE:              c.Run(o.run),
	}
	f := cmd.Flags()
	o.changed = f.Changed
	f.StringVarP(&o.selector, "selector", "l", "", "A label selector over the location's sync targets; empty for all")
	f.BoolVar(&o.events, "events", false, "Accept the Events that the location relays from its clusters; needs kcp v0.29 or later")
	f.BoolVar(&o.webhooks, "webhooks", true, "Let the location read and change this workspace's webhooks and CRDs, so that kcp can call webhooks that run as pods")
	f.BoolVar(&o.spread, "spread", false, "Place each namespace by itself, and not the whole workspace on one cluster")
	f.StringVar(&o.name, "name", "", "The name of the APIBinding, or on kcp v0.11 of the Placement")
	f.DurationVar(&o.timeout, "timeout", 2*time.Minute, "How long to wait for the APIs; 0 does not wait")
	f.StringArrayVar(&o.apiExports, "apiexports", nil,
		"On kcp v0.11, the exports to bind, as WORKSPACE:NAME (default: those that the location's targets serve)")
	f.StringArrayVar(&o.locationSelectors, "location-selectors", nil,
		"On kcp v0.11, a label selector over Locations; repeat it for alternatives")
	f.StringVar(&o.namespaceSelector, "namespace-selector", "", "On kcp v0.11, a label selector over the namespaces to place")
	return cmd
}

func (o *bindOptions) complete(location string) error {
	var pathErr, exportsErr error
	o.location, pathErr = arguments.ParsePath(location)
	o.exports, exportsErr = arguments.ParseExports(o.apiExports)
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

func (o *bindOptions) run(ctx context.Context, w *kcp.Workspace, _ string) error {
	if o.events {
		if err := w.CheckEventsClaim(ctx, "--events"); err != nil {
			return err
		}
	}
	bind := o.bindExport
	if w.Can.PlacesNamespaces {
		bind = o.bindCompute
	}
	bound, err := bind(ctx, w)
	if err != nil {
		return err
	}
	if o.timeout == 0 {
		w.Printf("Bound to %s; its APIs may not be usable yet.", o.location)
		if !w.Can.PlacesNamespaces {
			w.Notef("For ResourceQuotas and webhooks, run this again with a --timeout.")
		}
		return nil
	}
	var resources []string
	err = w.Await(ctx, o.timeout, func() (missing string, err error) {
		if missing, err = o.answerOffer(ctx, w, bound); missing == "" && err == nil {
			missing = bound.awaitAPIServices(ctx, w)
		}
		if missing == "" && err == nil {
			resources, missing, err = bound.usable(ctx, w)
		}
		return missing, err
	})
	if err != nil {
		return fmt.Errorf("%w\nThe binding stays in place; run this command again to go on waiting", err)
	}
	w.Printf("Bound to %s. Ready to use: %s", o.location, strings.Join(slices.DeleteFunc(resources, w.Can.Withholds), ", "))
	if bound.apiServicesErr != nil {
		w.Warnf("cert-manager's CA injector will not start here until this command can add its CRD for APIServices: %v", bound.apiServicesErr)
	}
	if bound.webhooks {
		w.Notef("The location may now read and change this workspace's webhooks and CRDs, so that they can name Services. --webhooks=false takes that back.")
	}
	if w.Gateway.URL == "" && w.ReplacesLists(ctx) {
		w.Warnf("this kcp replaces lists where Kubernetes merges them, so `kubectl set image`, `patch` and a second `kubectl apply` can drop " +
			"parts of a container. Go through a gateway, or use `kubectl apply --server-side`")
	}
	if gateway, location, _ := w.OfferedGateway(ctx); location == o.location && w.Gateway.URL == "" {
		// It is not done unasked, since the gateway would see the tenant's token.
		w.Notef("For kubectl logs, exec and port-forward, switch to a context that goes through the gateway %s:\n  %s connect",
			gateway.URL, terminal.CommandName)
	}
	return nil
}

// bindExport binds the location's one export, on current kcp.
func (o *bindOptions) bindExport(ctx context.Context, w *kcp.Workspace) (*bound, error) {
	if o.changed("location-selectors") || o.changed("namespace-selector") {
		return nil, errors.New("--location-selectors and --namespace-selector are for kcp v0.11; choose clusters with --selector")
	}
	if o.changed("apiexports") {
		w.Warnf("--apiexports is for kcp v0.11; here a location has the one export %q", workload.ExportName)
	}
	wanted := newBinding(w, cmp.Or(o.name, workload.ExportName), kcp.ExportReference{Path: o.location, Name: workload.ExportName})
	wanted.Spec.PermissionClaims, wanted.Annotations = o.usualClaims(w), map[string]string{}
	for key, value := range o.annotations(w) {
		if value != "" {
			wanted.Annotations[key] = value
		}
	}
	var binding *kcp.APIBinding
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if binding, err = ensureBinding(ctx, w, wanted); err != nil {
			return err
		}
		return o.updateBinding(ctx, w, binding, o.usualClaims(w))
	})
	if err != nil {
		return nil, err
	}
	return &bound{location: o.location, bindings: []string{binding.Name}, wholeOffer: true, growing: true}, nil
}

// annotations returns those that this run sets on the binding, with "" for those that it removes.
func (o *bindOptions) annotations(w *kcp.Workspace) map[string]string {
	annotations := map[string]string{}
	if strings.Contains(w.Path, ":") { // Otherwise it is the name of a logical cluster, which tells nobody anything.
		annotations[workload.AnnotationPath] = w.Path
	}
	if o.changed("selector") {
		annotations[workload.AnnotationSelector] = o.selector
	}
	if o.changed("spread") {
		annotations[workload.AnnotationSpread] = map[bool]string{true: "true"}[o.spread]
	}
	return annotations
}

// updateBinding answers each claim as wanted, also one that was withdrawn or narrowed, and applies this run's flags.
func (o *bindOptions) updateBinding(ctx context.Context, w *kcp.Workspace, binding *kcp.APIBinding, wanted consent.Claims) error {
	binding, err := dropNarrowedClaims(ctx, w, binding, wanted)
	if err != nil {
		return err
	}
	annotations := remote.Fields{}
	for key, value := range o.annotations(w) {
		if binding.Annotations[key] == value {
			continue
		}
		if annotations[key] = value; value == "" {
			annotations[key] = nil
		}
	}
	if len(annotations) == 0 && answered(binding.Spec.PermissionClaims, wanted) {
		return nil
	}
	_, err = w.Bindings().Patch(ctx, binding.Name, remote.Fields{
		"metadata": remote.Fields{"resourceVersion": binding.ResourceVersion, "annotations": annotations},
		"spec":     remote.Fields{"permissionClaims": kcp.WithClaims(binding.Spec.PermissionClaims, wanted)},
	})
	return explainBindError(w, err, binding.Spec.Reference.Export)
}

func newBinding(w *kcp.Workspace, name string, export kcp.ExportReference) *kcp.APIBinding {
	binding := &kcp.APIBinding{TypeMeta: remote.TypeMeta(w.APIs("apibindings"), "APIBinding"), ObjectMeta: metav1.ObjectMeta{Name: name}}
	binding.Spec.Reference.Export = export
	return binding
}

// ensureBinding returns the workspace's binding to the export, whatever its name, or creates it.
func ensureBinding(ctx context.Context, w *kcp.Workspace, wanted *kcp.APIBinding) (*kcp.APIBinding, error) {
	export := wanted.Spec.Reference.Export
	existing, err := w.Bindings().List(ctx)
	if err != nil {
		return nil, explainBindError(w, err, export)
	}
	for _, binding := range existing {
		if reference := binding.Spec.Reference.Export; reference.Name != export.Name || cmp.Or(reference.Path, w.Path) != export.Path {
			continue
		}
		if binding.DeletionTimestamp != nil {
			return nil, fmt.Errorf("APIBinding %s is being deleted; run this again once it is gone", binding.Name)
		}
		return binding, nil
	}
	if i := slices.IndexFunc(existing, func(b *kcp.APIBinding) bool { return b.Name == wanted.Name }); i >= 0 {
		return nil, fmt.Errorf("APIBinding %s already binds %s, and a workspace can get each API from one export only; use another workspace, "+
			"or delete that binding, which deletes its objects",
			wanted.Name, existing[i].Spec.Reference.Export)
	}
	created, err := w.Bindings().Create(ctx, wanted)
	return created, explainBindError(w, err, export)
}

// explainBindError says who can grant what is missing. kcp gives the same
// answer for an export that does not exist as for one that we may not bind.
func explainBindError(w *kcp.Workspace, err error, export kcp.ExportReference) error {
	if !apierrors.IsForbidden(err) {
		return err
	}
	if !strings.Contains(err.Error(), "permission to bind") {
		return fmt.Errorf("%w\nAn admin of workspace %s can bind it for you, or let you list, get, create and patch its apibindings",
			err, w.Path)
	}
	return fmt.Errorf(`you may not bind %s, or it does not exist.
Check that an operator has run "%s sync" in %s. They can then let you in by running there:
  kubectl create clusterrolebinding NAME --clusterrole=%s --user=YOU
kcp said: %w`, export, terminal.CommandName, export.Path, access.BindRole, err)
}
