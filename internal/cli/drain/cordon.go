// Package drain has the commands cordon, uncordon and drain.
package drain

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
)

// NewCordonCommand returns the command cordon.
func NewCordonCommand(c *kcp.Connection) *cobra.Command {
	return &cobra.Command{
		Use:               "cordon NAME",
		Short:             "Stop placing new namespaces on a cluster",
		Long:              "Stop placing new namespaces on a cluster. What runs there stays, except on kcp v0.11, which evicts it.",
		Example:           "  kubectl kcp workload cordon west",
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		RunE:              c.Run(cordon),
	}
}

func cordon(ctx context.Context, w *kcp.Workspace, name string) error {
	target, err := w.Target(ctx, name)
	if err != nil {
		return err
	}
	if target.Spec.Unschedulable {
		w.Printf("%s already cordoned", name)
		return nil
	}
	if w.Can.EvictsAtOnce {
		w.Warnf("kcp v0.11 also evicts the running workloads of a cordoned target")
	}
	if _, err := w.PatchTarget(ctx, target, nil, remote.Fields{"unschedulable": true}); err != nil {
		return err
	}
	w.Printf("%s cordoned", name)
	return nil
}
