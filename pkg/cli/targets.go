package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const targetArgument = "the name of a sync target"

func (w *workspace) targets() client[workload.SyncTarget] {
	return clientFor[workload.SyncTarget](w, workload.SyncTargets, "")
}

// target reads a SyncTarget. If there is none, the error names those that exist.
func (w *workspace) target(ctx context.Context, name string) (*workload.SyncTarget, error) {
	target, err := w.targets().get(ctx, name)
	if !apierrors.IsNotFound(err) {
		return target, err
	}
	return nil, fmt.Errorf("workspace %s has no sync target %q; %s", w.path, name, w.targetHint(ctx))
}

func (w *workspace) targetHint(ctx context.Context) string {
	if names := w.targetNames(ctx); len(names) > 0 {
		return "it has " + strings.Join(names, ", ")
	}
	return "it has none at all, so check that it is the location workspace"
}

// targetNames serves hints and completion, which can do without them.
func (w *workspace) targetNames(ctx context.Context) []string {
	targets, _ := w.targets().list(ctx)
	var names []string
	for _, target := range targets {
		names = append(names, target.Name)
	}
	return names
}

// patchTarget changes exactly this target, never a later namesake.
func (w *workspace) patchTarget(ctx context.Context, target *workload.SyncTarget, annotations, spec fields) (*workload.SyncTarget, error) {
	metadata := fields{"uid": target.UID}
	patch := fields{"metadata": metadata}
	if annotations != nil {
		metadata["annotations"] = annotations
	}
	if spec != nil {
		patch["spec"] = spec
	}
	patched, err := w.targets().patch(ctx, target.Name, patch)
	if err != nil {
		return nil, fmt.Errorf("updating sync target %s: %w", target.Name, err)
	}
	return patched, nil
}

func (c *connection) completeTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	w, err := c.connect(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	names := slices.DeleteFunc(w.targetNames(cmd.Context()), func(name string) bool { return !strings.HasPrefix(name, typed) })
	return names, cobra.ShellCompDirectiveNoFileComp
}
