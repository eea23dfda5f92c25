// Package list is the command list, which shows a location's targets.
package list

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

var outputFormats = []string{"json", "yaml", "name"}

type listOptions struct{ output, selector string }

// NewCommand returns the command list.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &listOptions{}
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the clusters registered in this workspace, and their problems",
		Long: `List the clusters registered in this workspace, and their problems.

In the column NAMESPACES, "7 (+2)" means that seven are on that target, and two more are on their way there.`,
		Example: `  kubectl kcp workload list
  kubectl kcp workload list -l region=eu -o yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.output = strings.ToLower(o.output); o.output != "" && !slices.Contains(outputFormats, o.output) {
				return fmt.Errorf("--output: %q is not one of %s", o.output, strings.Join(outputFormats, ", "))
			}
			w, err := c.Connect(cmd)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), w)
		},
	}
	cmd.Flags().StringVarP(&o.output, "output", "o", "", "Print json, yaml or name in place of a table")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "List only the targets that match a label selector")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(outputFormats, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (o *listOptions) run(ctx context.Context, w *kcp.Workspace) error {
	found, err := w.Dynamic.Resource(workload.SyncTargets).List(ctx, metav1.ListOptions{LabelSelector: o.selector})
	if apierrors.IsNotFound(err) {
		// On current kcp the kind exists only once a cluster has been registered.
		found, err = &unstructured.UnstructuredList{}, nil
	}
	if err != nil {
		return fmt.Errorf("listing sync targets: %w", err)
	}
	if o.output == "json" || o.output == "yaml" {
		return o.printDocument(w, found.Items)
	}
	targets := make([]*workload.SyncTarget, len(found.Items))
	for i := range found.Items {
		if targets[i], err = remote.Decode[workload.SyncTarget](&found.Items[i], nil); err != nil {
			return err
		}
	}
	switch {
	case o.output == "name":
		for _, target := range targets {
			w.Printf("%s", target.Name)
		}
	case len(targets) == 0:
		w.Notef("No sync targets found in %s. `%s sync` registers one.", w.Path, terminal.CommandName)
	default:
		return printTable(w.Console, targets, countNamespaces(ctx, w, targets), time.Now())
	}
	return nil
}

func (o *listOptions) printDocument(w *kcp.Workspace, items []unstructured.Unstructured) error {
	for i := range items {
		items[i].SetManagedFields(nil)
	}
	list := &unstructured.UnstructuredList{Items: items}
	list.SetAPIVersion("v1")
	list.SetKind("List")
	data, err := json.MarshalIndent(list, "", "    ")
	data = append(data, '\n')
	if err == nil && o.output == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = w.Out.Write(data)
	}
	return err
}

func printTable(c terminal.Console, targets []*workload.SyncTarget, namespaces map[string]string, now time.Time) error {
	table := tabwriter.NewWriter(c.Out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATUS\tHEARTBEAT\tNAMESPACES\tFAILING APIS\tAGE\tLABELS")
	var problems []string
	for _, target := range targets {
		heartbeat := "never"
		if last := target.Status.LastSyncerHeartbeatTime; last != nil {
			heartbeat = duration.HumanDuration(now.Sub(last.Time)) + " ago"
		}
		age := duration.HumanDuration(now.Sub(target.CreationTimestamp.Time))
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			target.Name, summarize(target, now), heartbeat, cmp.Or(namespaces[target.Name], "<unknown>"),
			failingAPIs(target), age, ownLabels(target))
		for _, condition := range target.Status.Conditions {
			if condition.Status == corev1.ConditionFalse {
				problems = append(problems, target.Name+": "+terminal.Describe(condition)+details(condition))
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(problems) > 0 {
		c.Printf("\n%s", strings.Join(problems, "\n"))
	}
	return nil
}

// countNamespaces does without the counts if it must, since the rest of the table needs fewer rights.
func countNamespaces(ctx context.Context, w *kcp.Workspace, targets []*workload.SyncTarget) map[string]string {
	placed, err := tenants.PlacedNamespaces(ctx, w, targets)
	if err != nil {
		w.Warnf("cannot count namespaces: %v", err)
		return nil
	}
	counts := map[string]string{}
	for _, target := range targets {
		on, arriving := 0, 0
		for _, namespace := range placed {
			if namespace.IsOn(target.Name) {
				on++
			} else if namespace.Names(target.Name) {
				arriving++
			}
		}
		if counts[target.Name] = strconv.Itoa(on); arriving > 0 {
			counts[target.Name] += fmt.Sprintf(" (+%d)", arriving)
		}
	}
	return counts
}

func failingAPIs(target *workload.SyncTarget) string {
	var names []string
	for _, resource := range target.Status.SyncedResources {
		if resource.State != workload.ResourceAccepted {
			names = append(names, resource.GroupResource().String())
		}
	}
	return cmp.Or(strings.Join(sets.List(sets.New(names...)), ","), "<none>")
}

func summarize(target *workload.SyncTarget, now time.Time) string {
	status := "NotReady"
	// On current kcp a syncer writes Ready, so it stays true when the last of them dies.
	if target.Condition(workload.ConditionReady).Status == corev1.ConditionTrue && diagnose.IsAlive(target, now) {
		status = "Ready"
	}
	switch {
	case lifecycle.ReadDetach(target.Annotations).Begun():
		return status + ",Detaching"
	case target.Spec.EvictAfter != nil:
		return status + ",Draining"
	case target.Spec.Unschedulable:
		return status + ",Cordoned"
	}
	return status
}

func ownLabels(target *workload.SyncTarget) string {
	own := maps.Clone(target.Labels)
	maps.DeleteFunc(own, func(key, _ string) bool { return strings.HasPrefix(key, "internal.") })
	return labels.FormatLabels(own)
}

// details returns the lines that a summary ending in a colon announces.
func details(c workload.Condition) string {
	const shown = 5
	lines := strings.Split(c.Message, "\n")
	if len(lines) == 1 || !strings.HasSuffix(lines[0], ":") {
		return ""
	}
	return "\n  " + strings.Join(lines[1:min(len(lines), 1+shown)], "\n  ")
}
