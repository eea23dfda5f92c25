package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func newUncordonCommand(c *connection) *cobra.Command {
	return &cobra.Command{
		Use:               "uncordon NAME",
		Short:             "Place namespaces on a cordoned or drained cluster again",
		Example:           "  kubectl kcp workload uncordon west",
		Args:              oneArgument(targetArgument),
		ValidArgsFunction: c.completeTarget,
		RunE:              c.run(uncordon),
	}
}

func uncordon(ctx context.Context, w *workspace, name string) error {
	target, err := w.target(ctx, name)
	if err != nil {
		return err
	}
	if target.Annotations[workload.AnnotationDetach] != "" {
		return fmt.Errorf("%s is being detached, so its syncer would run nothing; finish with `%s detach %[1]s`, or call it off with `%[2]s sync %[1]s`", name, commandName)
	}
	if !target.Spec.Unschedulable && target.Spec.EvictAfter == nil {
		w.printf("%s already uncordoned", name)
		return nil
	}
	if _, err := w.patchTarget(ctx, target, fields{workload.AnnotationMovable: nil}, fields{"unschedulable": false, "evictAfter": nil}); err != nil {
		return err
	}
	w.printf("%s uncordoned", name)
	return nil
}
