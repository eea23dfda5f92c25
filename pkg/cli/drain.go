package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxShownNamespaces keeps each report of progress short.
const maxShownNamespaces = 10

type drainOptions struct {
	wait, moveStateful bool
	timeout, handover  time.Duration
	changed            func(flag string) bool
}

func newDrainCommand(c *connection) *cobra.Command {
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
		Args:              oneArgument(targetArgument),
		ValidArgsFunction: c.completeTarget,
		PreRunE: func(*cobra.Command, []string) error {
			if o.timeout < 0 || o.handover < 0 {
				return errors.New("--timeout and --handover-timeout must not be negative")
			}
			return nil
		},
		RunE: c.run(o.run),
	}
	f := cmd.Flags()
	o.changed = f.Changed
	f.BoolVar(&o.wait, "wait", false, "Wait until the cluster holds no workload")
	f.DurationVar(&o.timeout, "timeout", 15*time.Minute, "How long --wait waits")
	f.DurationVar(&o.handover, "handover-timeout", workload.DefaultHandoverTimeout, "How long a namespace gets to be ready elsewhere; it is kept on the target")
	f.BoolVar(&o.moveStateful, "move-stateful", false, "Also move namespaces with volume claims or StatefulSets, without their data")
	return cmd
}

func (o *drainOptions) run(ctx context.Context, w *workspace, name string) error {
	target, err := w.target(ctx, name)
	if err != nil {
		return err
	}
	if err := o.configure(ctx, w, target); err != nil {
		return err
	}
	if isDraining(target) {
		w.printf("%s already draining", name)
	} else if err := w.startDraining(ctx, target); err != nil {
		return err
	} else {
		w.printf("%s draining", name)
	}
	if !o.wait {
		// Progress needs rights that draining does not.
		if left, err := w.leftOn(ctx, target); err == nil && left != "" {
			w.notef("Still there: %s", left)
		}
		return nil
	}
	if err := w.await(ctx, o.timeout, func() (string, error) { return w.leftOn(ctx, target) }); err != nil {
		return fmt.Errorf("%w\nThe drain goes on; run this command again to go on waiting", err)
	}
	w.printf("%s drained", name)
	return nil
}

// configure comes before the drain, which must not begin on other terms.
func (o *drainOptions) configure(ctx context.Context, w *workspace, target *workload.SyncTarget) error {
	if w.legacy {
		w.warnf("kcp v0.11 evicts every namespace at once, with its volume claims, and does not wait for it to run elsewhere")
		return nil
	}
	annotations := fields{}
	if o.changed("handover-timeout") {
		annotations[workload.AnnotationHandoverTimeout] = o.handover.String()
	}
	if o.changed("move-stateful") {
		annotations[workload.AnnotationMovable] = fmt.Sprint(o.moveStateful)
	}
	if len(annotations) == 0 {
		return nil
	}
	_, err := w.patchTarget(ctx, target, annotations, nil)
	return err
}

// leftOn describes what is still on a target, or is empty.
func (w *workspace) leftOn(ctx context.Context, target *workload.SyncTarget) (string, error) {
	namespaces, err := w.placedNamespaces(ctx, []*workload.SyncTarget{target})
	if err != nil {
		return "", err
	}
	if namespaces = slices.DeleteFunc(namespaces, func(n placedNamespace) bool { return !n.Names(target.Name) }); len(namespaces) > 0 {
		return describeLeaving(namespaces), nil
	}
	held, err := w.findHeld(ctx, target.Identity())
	if len(held) > 0 {
		return fmt.Sprintf("the copies of %d objects to be deleted, such as %s", len(held), held[0]), nil
	}
	return "", err
}

func describeLeaving(namespaces []placedNamespace) string {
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

func isDraining(target *workload.SyncTarget) bool {
	return target.Spec.Unschedulable && target.Spec.EvictAfter != nil && !target.Spec.EvictAfter.After(time.Now())
}

func (w *workspace) startDraining(ctx context.Context, target *workload.SyncTarget) error {
	_, err := w.patchTarget(ctx, target, nil, fields{"unschedulable": true, "evictAfter": metav1.Now()})
	return err
}
