package drain

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// NewUncordonCommand returns the command uncordon.
func NewUncordonCommand(c *kcp.Connection) *cobra.Command {
	return &cobra.Command{
		Use:               "uncordon NAME",
		Short:             "Place namespaces on a cordoned or drained cluster again",
		Example:           "  kubectl kcp workload uncordon west",
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		RunE:              c.Run(uncordon),
	}
}

func uncordon(ctx context.Context, w *kcp.Workspace, name string) error {
	target, err := w.Target(ctx, name)
	if err != nil {
		return err
	}
	if lifecycle.ReadDetach(target.Annotations).Begun() {
		return fmt.Errorf("%s is being detached, so its syncer would run nothing; finish with `%s detach %[1]s`, "+
			"or call it off with `%[2]s sync %[1]s`", name, terminal.CommandName)
	}
	if !target.Spec.Unschedulable && target.Spec.EvictAfter == nil {
		w.Printf("%s already uncordoned", name)
		return nil
	}
	annotations, spec := remote.Fields{workload.AnnotationMovable: nil}, remote.Fields{"unschedulable": false, "evictAfter": nil}
	if _, err := w.PatchTarget(ctx, target, annotations, spec); err != nil {
		return err
	}
	w.Printf("%s uncordoned", name)
	return nil
}
