// Package helddeletions is the command held-deletions, which approves what a syncer's deletion guard holds.
package helddeletions

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/pkg/apis/workload"
)

type heldDeletionsOptions struct {
	approve bool
	digest  string
}

// NewCommand returns the command held-deletions.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &heldDeletionsOptions{}
	cmd := &cobra.Command{
		Use:   "held-deletions NAME",
		Short: "Show, and approve, the deletions that a syncer's guard is holding",
		Long: `A syncer stops deleting copies when too many of their sources vanish without a proper deletion, as after kcp
was restored from an old backup. This shows those copies. An approval covers exactly the ones shown.`,
		Example: `  kubectl kcp workload held-deletions west
  kubectl kcp workload held-deletions west --approve`,
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		RunE:              c.Run(o.run),
	}
	cmd.Flags().BoolVar(&o.approve, "approve", false, "Let the syncer delete the listed copies")
	cmd.Flags().StringVar(&o.digest, "digest", "", "Approve only if the list still has this digest")
	return cmd
}

func (o *heldDeletionsOptions) run(ctx context.Context, w *kcp.Workspace, name string) error {
	target, err := w.Target(ctx, name)
	if err != nil {
		return err
	}
	condition := target.Condition(workload.ConditionDeletionsAllowed)
	if condition.Status != corev1.ConditionFalse {
		w.Printf("%s is holding no deletions", name)
		return nil
	}
	w.Printf("%s", condition.Message)
	digest := workload.HeldDigest(condition.Message)
	switch {
	case digest == "":
		return fmt.Errorf("condition %s names no digest to approve; use the plugin of the syncer's own release", condition.Type)
	case !o.approve:
		w.Notef("\nTo delete these copies from the cluster:\n  %s held-deletions %s --approve --digest %s", terminal.CommandName, name, digest)
		return nil
	case o.digest != "" && !strings.EqualFold(strings.TrimSpace(o.digest), digest):
		return fmt.Errorf("the list has changed since digest %s, so nothing was approved; review it and approve digest %s", o.digest, digest)
	}
	if _, err := w.PatchTarget(ctx, target, remote.Fields{workload.AnnotationApprovedDeletions: digest}, nil); err != nil {
		return err
	}
	w.Printf("%s: deletions approved", name)
	return nil
}
