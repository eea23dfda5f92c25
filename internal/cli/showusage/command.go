// Package showusage is the command usage, which shows what workspaces use of their clusters and their quotas.
package showusage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/quota"
)

// NewCommand returns the command usage.
func NewCommand(c *kcp.Connection) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Show what workspaces use of each cluster, and of their quotas",
		Long: `In a location workspace, list each workspace that binds it, with its pods' requests, its storage and the fullest of its limits, by cluster.
In a tenant's workspace, show the same for that one, and each of its limits.`,
		Example: `  kubectl kcp workload usage
  kubectl kcp workload usage -o json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output = strings.ToLower(strings.TrimSpace(output)); output != "" && output != "json" {
				return fmt.Errorf("--output: %q is not json", output)
			}
			w, err := c.Connect(cmd)
			if err != nil {
				return err
			}
			return run(cmd.Context(), w, output == "json")
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "Print json in place of a table")
	return cmd
}

func run(ctx context.Context, w *kcp.Workspace, asJSON bool) error {
	if w.Can.PlacesNamespaces {
		return fmt.Errorf("kcp v0.11 does not show what runs; in a cluster, `kubectl get quota -A --field-selector metadata.name=%s` shows the use of quotas", quota.Name)
	}
	targets, err := w.Targets().List(ctx)
	if remote.IgnoreNotFound(err) != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("listing sync targets: %w", err)
	}
	read := readOwn
	if len(targets) > 0 {
		read = readLocation
	}
	rows, err := read(ctx, w)
	switch {
	case err != nil:
		return err
	case asJSON:
		encoder := json.NewEncoder(w.Out)
		encoder.SetIndent("", "    ")
		return encoder.Encode(map[string][]*row{"items": append([]*row{}, rows...)})
	case len(rows) == 0:
		w.Notef("No workspace has a namespace on a cluster.")
		return nil
	}
	return printTable(w.Out, rows, len(targets) == 0)
}

func printTable(out io.Writer, rows []*row, everyLimit bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "WORKSPACE\tLOGICAL CLUSTER\tTARGET\tNAMESPACES\tPODS\tCPU\tMEMORY\tSTORAGE\tQUOTA")
	var limits []string
	for _, r := range rows {
		fullest := "<none>"
		if r.Quota != nil {
			fullest = fmt.Sprintf("%.0f%% of %s", 100*r.Quota.Share, cmp.Or(quota.ShortName(r.Quota.Fullest), "any limit"))
			for _, name := range slices.Sorted(maps.Keys(r.Quota.Hard)) {
				limits = append(limits, fmt.Sprintf("%s\t%s\t%s\t%s", r.Target, quota.ShortName(name), new(r.Quota.Used[name]), new(r.Quota.Hard[name])))
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s\n", cmp.Or(r.Workspace, "<unknown>"), r.LogicalCluster, r.Target, r.Namespaces,
			r.Requests.Pods(), r.Requests.Cpu(), r.Requests.Memory(), r.Requests.Storage(), fullest)
	}
	if everyLimit && len(limits) > 0 {
		fmt.Fprintln(table, "\nTARGET\tLIMIT\tUSED\tHARD\n"+strings.Join(limits, "\n"))
	}
	return table.Flush()
}
