package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func newDrainCommand(c *connection) *cobra.Command {
	return &cobra.Command{
		Use:               "drain NAME",
		Short:             "Cordon a cluster and move its workloads off it",
		Long:              "Cordon a cluster and start moving its workloads off it. The command does not wait for that; uncordon ends it.",
		Example:           "  kubectl kcp workload drain west",
		Args:              oneArgument(targetArgument),
		ValidArgsFunction: c.completeTarget,
		RunE:              c.run(drain),
	}
}

func drain(ctx context.Context, w *workspace, name string) error {
	target, err := w.target(ctx, name)
	if err != nil {
		return err
	}
	if isDraining(target) {
		w.printf("%s already draining", name)
		return nil
	}
	if err := w.startDraining(ctx, target); err != nil {
		return err
	}
	w.printf("%s draining", name)
	return nil
}

func isDraining(target *workload.SyncTarget) bool {
	return target.Spec.Unschedulable && target.Spec.EvictAfter != nil && !target.Spec.EvictAfter.After(time.Now())
}

func (w *workspace) startDraining(ctx context.Context, target *workload.SyncTarget) error {
	_, err := w.patchTarget(ctx, target, nil, fields{"unschedulable": true, "evictAfter": metav1.Now()})
	return err
}
