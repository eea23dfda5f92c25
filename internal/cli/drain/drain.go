package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxShownNamespaces keeps each report of progress short.
const maxShownNamespaces = 10

type drainOptions struct {
	wait, moveStateful bool
	timeout, handover  time.Duration
	changed            func(flag string) bool
}

// NewCommand returns the command drain.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &drainOptions{}
	cmd := &cobra.Command{
		Use:   "drain NAME",
		Short: "Cordon a cluster and move its workloads off it",
		Long: `Cordon a cluster and move its namespaces to others. Run it again to see the progress; uncordon ends it.

On current kcp a namespace leaves once it is ready on its next cluster, or after --handover-timeout, even if it has nowhere
to go. One that holds volume claims or StatefulSets stays, because its data would not move. kcp v0.11 evicts everything at once.`,
		Example: `  # Move everything that can move, and wait until the cluster is empty.
  kubectl kcp workload drain west --wait

  # Move namespaces with volumes too. Their claims start empty on the next cluster, and are deleted on this one.
  kubectl kcp workload drain west --move-stateful`,
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		PreRunE: func(*cobra.Command, []string) error {
			if o.timeout < 0 || o.handover < 0 {
				return errors.New("--timeout and --handover-timeout must not be negative")
			}
			return nil
		},
		RunE: c.Run(o.run),
	}
	f := cmd.Flags()
	o.changed = f.Changed
	f.BoolVar(&o.wait, "wait", false, "Wait until the cluster holds no workload")
	f.DurationVar(&o.timeout, "timeout", 15*time.Minute, "How long --wait waits")
	f.DurationVar(&o.handover, "handover-timeout", workload.DefaultHandoverTimeout,
		"How long a namespace gets to be ready elsewhere; it is kept on the target")
	f.BoolVar(&o.moveStateful, "move-stateful", false, "Also move namespaces with volume claims or StatefulSets, without their data")
	return cmd
}

func (o *drainOptions) run(ctx context.Context, w *kcp.Workspace, name string) error {
	target, err := w.Target(ctx, name)
	if err != nil {
		return err
	}
	if err := o.configure(ctx, w, target); err != nil {
		return err
	}
	if kcp.IsDraining(target) {
		w.Printf("%s already draining", name)
	} else if err := w.StartDraining(ctx, target); err != nil {
		return err
	} else {
		w.Printf("%s draining", name)
	}
	if !o.wait {
		// Progress needs rights that draining does not.
		if left, err := leftOn(ctx, w, target); err == nil && left != "" {
			w.Notef("Still there: %s", left)
		}
		return nil
	}
	if err := w.Await(ctx, o.timeout, func() (string, error) { return leftOn(ctx, w, target) }); err != nil {
		return fmt.Errorf("%w\nThe drain goes on; run this command again to go on waiting", err)
	}
	w.Printf("%s drained", name)
	return nil
}

// configure comes before the drain, which must not begin on other terms.
func (o *drainOptions) configure(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget) error {
	if w.Can.EvictsAtOnce {
		w.Warnf("kcp v0.11 evicts every namespace at once, with its volume claims, and does not wait for it to run elsewhere")
		return nil
	}
	annotations := remote.Fields{}
	if o.changed("handover-timeout") {
		annotations[workload.AnnotationHandoverTimeout] = o.handover.String()
	}
	if o.changed("move-stateful") {
		annotations[workload.AnnotationMovable] = fmt.Sprint(o.moveStateful)
	}
	if len(annotations) == 0 {
		return nil
	}
	_, err := w.PatchTarget(ctx, target, annotations, nil)
	return err
}

// leftOn describes what is still on a target, or is empty.
func leftOn(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget) (string, error) {
	namespaces, err := tenants.PlacedNamespaces(ctx, w, []*workload.SyncTarget{target})
	if err != nil {
		return "", err
	}
	namespaces = slices.DeleteFunc(namespaces, func(n tenants.PlacedNamespace) bool { return !n.Names(target.Name) })
	if len(namespaces) > 0 {
		return describeLeaving(namespaces), nil
	}
	held, err := tenants.FindHeld(ctx, w, target.Identity())
	if len(held) > 0 {
		return fmt.Sprintf("the copies of %d objects to be deleted, such as %s", len(held), held[0]), nil
	}
	return "", err
}

func describeLeaving(namespaces []tenants.PlacedNamespace) string {
	var lines []string
	for _, n := range namespaces {
		line := "\n  " + n.String()
		if n.Reason != "" {
			line += ": " + n.Reason
		}
		if n.Arrival.Awaiting != "" {
			line += "; waiting for " + n.Arrival.Awaiting
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return fmt.Sprintf("%d namespaces to leave%s", len(lines), strings.Join(lines[:min(len(lines), maxShownNamespaces)], ""))
}
