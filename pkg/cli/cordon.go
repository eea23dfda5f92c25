package cli

import (
	"context"

	"github.com/spf13/cobra"
)

func newCordonCommand(c *connection) *cobra.Command {
	return &cobra.Command{
		Use:               "cordon NAME",
		Short:             "Stop placing new namespaces on a cluster",
		Long:              "Stop placing new namespaces on a cluster. What runs there stays, except on kcp v0.11, which evicts it.",
		Example:           "  kubectl kcp workload cordon west",
		Args:              oneArgument(targetArgument),
		ValidArgsFunction: c.completeTarget,
		RunE:              c.run(cordon),
	}
}

func cordon(ctx context.Context, w *workspace, name string) error {
	target, err := w.target(ctx, name)
	if err != nil {
		return err
	}
	if target.Spec.Unschedulable {
		w.printf("%s already cordoned", name)
		return nil
	}
	if w.legacy {
		w.warnf("kcp v0.11 also evicts the running workloads of a cordoned target")
	}
	if _, err := w.patchTarget(ctx, target, nil, fields{"unschedulable": true}); err != nil {
		return err
	}
	w.printf("%s cordoned", name)
	return nil
}
