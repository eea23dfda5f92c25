// Package detach is the command detach, which removes a cluster from a location.
package detach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/cli/webhook"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

type detachOptions struct {
	orphan, force, dryRun bool
	timeout               time.Duration
}

// NewCommand returns the command detach.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &detachOptions{}
	cmd := &cobra.Command{
		Use:   "detach NAME",
		Short: "Remove a cluster from this workspace, leaving nothing stuck",
		Long: `Remove a cluster from this workspace: stop placing, have the syncer remove its copies and finalizers, remove its
imports, and remove its access last. Tenants keep their objects. An interrupted detach can be run again.`,
		Example: `  # Take the workloads off the cluster, and unregister it.
  kubectl kcp workload detach west

  # Leave the workloads running; a later sync of the same name adopts them.
  kubectl kcp workload detach west --orphan

  # The cluster is gone, or its SyncTarget was deleted with kubectl.
  kubectl kcp workload detach west --force`,
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		RunE:              c.Run(o.run),
	}
	cmd.Flags().BoolVar(&o.orphan, "orphan", false, "Leave the copies running in the cluster")
	cmd.Flags().BoolVar(&o.force, "force", false,
		"Do not wait for the syncer; release its finalizers and list what may remain in the cluster")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Show the plan and change nothing")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "How long to wait for the syncer")
	return cmd
}

// detachment is one run of the command.
type detachment struct {
	detachOptions
	w  *kcp.Workspace
	id workload.Identity
	// target is nil if the SyncTarget was deleted before.
	target   *workload.SyncTarget
	recorded syncsettings.Settings
	// held lists the objects on which the syncer had left its finalizer.
	held []tenants.Object
}

type step struct {
	title string
	run   func(context.Context) error
}

func (o *detachOptions) run(ctx context.Context, w *kcp.Workspace, name string) error {
	d := &detachment{detachOptions: *o, w: w}
	if err := d.load(ctx, name); err != nil {
		return err
	}
	if d.target == nil && !d.force {
		return d.checkNothingLeft(ctx)
	}
	steps := d.plan()
	if d.dryRun {
		return d.showPlan(ctx, steps)
	}
	for i, step := range steps {
		w.Notef("[%d/%d] %s", i+1, len(steps), step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%w\nThe detach is unfinished; run the same command to go on", err)
		}
	}
	if d.target == nil && len(d.held) == 0 {
		return d.checkNothingLeft(ctx) // The name may be mistyped.
	}
	d.report()
	return nil
}

func (d *detachment) load(ctx context.Context, name string) error {
	target, err := d.w.Targets().Get(ctx, name)
	if apierrors.IsNotFound(err) {
		// The target's key, and so its finalizer, follows from the workspace and the name.
		self, err := remote.ClientFor[metav1.PartialObjectMetadata](d.w.API, kcp.LogicalClusterResource, "").Get(ctx, "cluster")
		if err != nil {
			return fmt.Errorf("reading the workspace's logical cluster: %w", err)
		}
		d.id = workload.Identity{Cluster: self.Annotations[workload.AnnotationCluster], Name: name}
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading sync target %s: %w", name, err)
	}
	d.target, d.id = target, target.Identity()
	d.recorded, _ = syncsettings.Of(d.w.Can, target) // With the defaults, kcp collects whatever we miss.
	// Forgetting the flag on a second run must not delete what was to be kept.
	switch begun := lifecycle.ReadDetach(target.Annotations); {
	case d.orphan:
	case begun == lifecycle.DetachOrphan:
		d.w.Notef("Going on with --orphan, as this detach was begun.")
		d.orphan = true
	case begun == lifecycle.DetachUnknown:
		return fmt.Errorf("annotation %s of sync target %s is %.40q, which may have been meant to keep the copies; "+
			"add --orphan to keep them, or remove the annotation and run this again to delete them",
			workload.AnnotationDetach, name, target.Annotations[workload.AnnotationDetach])
	}
	if d.orphan && d.w.Can.SyncerWorkspaces && runsStockSyncer(target, time.Now()) {
		return errors.New("the stock syncer seems to serve this target, and it would delete the copies in spite of --orphan; stop it, " +
			"wait a minute, and add --force")
	}
	return nil
}

// runsStockSyncer recognises a live syncer that has set none of our own conditions.
func runsStockSyncer(target *workload.SyncTarget, now time.Time) bool {
	ours := []string{workload.ConditionSyncing, workload.ConditionAPIsImported, workload.ConditionDetached}
	return diagnose.IsAlive(target, now) &&
		!slices.ContainsFunc(target.Status.Conditions, func(c workload.Condition) bool { return slices.Contains(ours, c.Type) })
}

func (d *detachment) plan() []step {
	imports := step{"Remove the target's API imports", d.removeImports}
	release := step{"Release the target's remaining finalizers", d.releaseFinalizers}
	if d.target == nil {
		return []step{release, imports}
	}
	steps := []step{{"Stop placing workloads on " + d.id.Name, d.stopPlacing}}
	switch {
	case d.force:
	case d.orphan:
		steps = append(steps, step{"Have the syncer let go of its copies, and leave them running", d.awaitSyncer})
	default:
		steps = append(steps, step{"Have the syncer delete its copies, and with them every volume claim and its data", d.awaitSyncer})
	}
	// Finalizers go before imports: kcp v0.11 shows only objects of imported APIs.
	return append(steps, release, imports, step{"Delete the sync target and the syncer's access", d.deleteTarget})
}

func (d *detachment) stopPlacing(ctx context.Context) error {
	if !lifecycle.ReadDetach(d.target.Annotations).Begun() {
		if err := d.w.ForgetDetached(ctx, d.target); err != nil {
			return err
		}
	}
	mode := workload.DetachRemove
	if d.orphan {
		mode = workload.DetachOrphan
	}
	// The syncer must know the mode before it sees evictions, or it would delete what is to be kept.
	target, err := d.w.PatchTarget(ctx, d.target, remote.Fields{workload.AnnotationDetach: mode}, nil)
	if err != nil || kcp.IsDraining(target) {
		return err
	}
	return d.w.StartDraining(ctx, target)
}

func (d *detachment) awaitSyncer(ctx context.Context) error {
	return d.w.Await(ctx, d.timeout, func() (string, error) {
		target, err := d.w.Targets().Get(ctx, d.id.Name)
		if err != nil {
			return "", err
		}
		if target.UID != d.id.UID || !lifecycle.ReadDetach(target.Annotations).Begun() {
			return "", errors.New("someone called the detach off, by running sync")
		}
		switch c := target.Condition(workload.ConditionDetached); {
		case c.Status == corev1.ConditionTrue:
			return "", nil
		case !diagnose.IsAlive(target, time.Now()):
			return "the syncer, which is not running; if the cluster is gone for good, add --force", nil
		default:
			return "the syncer: " + cmp.Or(c.Message, "it has not begun; if it is the stock syncer or has just died, add --force"), nil
		}
	})
}

func (d *detachment) releaseFinalizers(ctx context.Context) (err error) {
	if d.held, err = tenants.FindHeld(ctx, d.w, d.id); err != nil {
		return err
	}
	if d.w.Can.ReleasesFinalizers {
		// kcp v0.11 removes them itself once the SyncTarget is gone, also from objects that it hides from us.
		d.warnOfMissingNamespaces(ctx)
		return nil
	}
	return d.release(ctx, d.held)
}

func (d *detachment) release(ctx context.Context, held []tenants.Object) error {
	errs := []error{tenants.RemoveMirrors(ctx, d.w, d.id)}
	for _, object := range held {
		errs = append(errs, object.Release(ctx, d.id.Finalizer()))
	}
	return errors.Join(errs...)
}

func (d *detachment) removeImports(ctx context.Context) error {
	stored := remote.ClientFor[kcp.APIImport](d.w.API, kcp.ImportResource, "")
	imports, err := stored.List(ctx)
	errs := []error{remote.IgnoreNotFound(err)}
	for _, i := range imports {
		if i.Spec.Location == d.id.Name {
			errs = append(errs, stored.Remove(ctx, i.Name, i.UID))
		}
	}
	return errors.Join(errs...)
}

func (d *detachment) deleteTarget(ctx context.Context) error {
	if err := d.w.Targets().Remove(ctx, d.id.Name, d.id.UID); err != nil {
		return err
	}
	if err := access.Revoke(ctx, d.w, d.id, d.recorded); err != nil {
		return err
	}
	if d.recorded.Gateway.URL != "" {
		if err := webhook.Update(ctx, d.w); err != nil {
			return err
		}
	}
	if d.force && !d.w.Can.ReleasesFinalizers && diagnose.IsAlive(d.target, time.Now()) {
		return d.releaseUntilSyncerStops(ctx)
	}
	return nil
}

// revocationLag is how long a syncer's requests may still succeed after its access is gone.
const revocationLag = 2 * time.Second

// releaseUntilSyncerStops releases the finalizers that a syncer puts back for as long as it has not heard of the detach.
func (d *detachment) releaseUntilSyncerStops(ctx context.Context) error {
	return d.w.Await(ctx, max(d.timeout, time.Minute), func() (string, error) {
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(revocationLag):
		}
		held, err := tenants.FindHeld(ctx, d.w, d.id)
		if err != nil || len(held) == 0 {
			return "", err
		}
		return "the syncer to stop putting its finalizers back", d.release(ctx, held)
	})
}
