package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/diagnose"
)

type doctorOptions struct {
	diagnosis
	clusterKubeconfig, clusterContext string

	// Set by complete.
	target  string
	cluster *remote.API
}

// NewCommand returns the command doctor.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &doctorOptions{}
	cmd := &cobra.Command{
		Use:   "doctor [NAME]",
		Short: "Check a location or a tenant's workspace, and say how to fix what is wrong",
		Long: `In a location workspace, check every sync target or the named one: its syncer's heartbeat and rights, its APIs, and the
tenants' bindings, placements and finalizers. Given a cluster, check that side too. In a tenant's workspace, check its binding,
namespaces and objects.

` + exitCodesHelp,
		Example: `  # Check this workspace.
  kubectl kcp workload doctor

  # Check one target, and its cluster.
  kubectl kcp workload doctor west --cluster-context west`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: c.CompleteTarget,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(c, args) },
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.report(cmd, c, o.check) },
	}
	o.addFlags(cmd)
	cmd.Flags().StringVar(&o.clusterKubeconfig, "cluster-kubeconfig", "", "A kubeconfig for the physical cluster, to check that side too")
	cmd.Flags().StringVar(&o.clusterContext, "cluster-context", "",
		"The physical cluster's context, in --cluster-kubeconfig or else in your own kubeconfig")
	return cmd
}

func (o *doctorOptions) complete(c *kcp.Connection, args []string) error {
	errs := []error{o.diagnosis.complete()}
	if len(args) > 0 {
		o.target = strings.ToLower(strings.TrimSpace(args[0]))
		errs = append(errs, checkObjectName(o.target))
	}
	if o.clusterKubeconfig != "" || o.clusterContext != "" {
		errs = append(errs, o.connectCluster(c))
	}
	return errors.Join(errs...)
}

// check finds out what sort of workspace this is. It can be both a location and a tenant's.
func (o *doctorOptions) check(ctx context.Context, w *kcp.Workspace, run diagnose.Run) ([]diagnose.Finding, error) {
	run.Version, run.ClusterFlags = diagnose.Read(w.Version(ctx)), o.clusterFlags()
	served := readCatalogue(ctx, w.API)
	tenant := readWorkspace(ctx, w, run, served)
	// Unless kcp has the kind built in, only a location serves it.
	_, hasKind := served.lookUp("synctargets.workload.kcp.io")
	targets, err := w.Targets().List(ctx)
	if !hasKind && served.err == nil || apierrors.IsNotFound(err) {
		targets, err = nil, nil
	}
	bound := len(tenant.Bindings.Value) > 0
	isLocation := o.target != "" || len(targets) > 0 || hasKind && !w.Can.WorkloadKinds || err != nil && !bound
	if !isLocation && o.cluster != nil && bound {
		return nil, fmt.Errorf("workspace %s has no sync target that you can see, so there is no cluster to check; "+
			"run this in the location workspace", w.Path)
	}
	findings := []diagnose.Finding{run.CheckServer()}
	switch {
	case !isLocation && o.cluster == nil:
	case err != nil:
		findings = append(findings, diagnose.LocationUnchecked(err))
	default:
		findings = append(findings, o.readLocation(ctx, w, run, served, targets).Check()...)
	}
	if o.target == "" && (bound || !isLocation && o.cluster == nil) {
		readContents(ctx, w, tenant, served)
		findings = slices.Concat(findings, tenant.Check())
	}
	return findings, nil
}
