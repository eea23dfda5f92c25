// Package setquota is the command quota, by which a location's operator limits what each workspace may use.
package setquota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/cli/terminal"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
)

type options struct {
	workspace string
	// changes holds nil for a limit to remove.
	changes map[corev1.ResourceName]*resource.Quantity
}

// NewCommand returns the command quota.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "quota [LIMIT=AMOUNT | LIMIT-]...",
		Short: "Show or set how much each workspace may use of each cluster of this location",
		Long: `Show or set how much each workspace may use of each cluster of this location, in all its namespaces together.
The limits are cpu and memory, which count pods' requests, storage, pods, loadbalancers, nodeports, and the objects and bytes that are synced.
Names of a ResourceQuota, such as limits.memory, work too. Lowering a limit stops nothing that runs.`,
		Example: `  # Set the default.
  kubectl kcp workload quota cpu=4 memory=8Gi pods=20

  # Make an exception, and take a part of it back.
  kubectl kcp workload quota --for root:search pods=100 cpu=unlimited
  kubectl kcp workload quota --for root:search cpu-`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("for") && o.workspace == "" {
				return errors.New("--for is empty: name a workspace, or leave it out to set the default")
			}
			if err := o.complete(args); err != nil {
				return err
			}
			w, err := c.Connect(cmd)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), w)
		},
	}
	cmd.Flags().StringVar(&o.workspace, "for", "", "The workspace that gets an exception, by its path or its logical cluster")
	return cmd
}

var spacedEquals = regexp.MustCompile(`[ \t]*=[ \t]*`)

func (o *options) complete(args []string) (err error) {
	o.changes = map[corev1.ResourceName]*resource.Quantity{}
	var errs []error
	for _, item := range arguments.SplitList([]string{spacedEquals.ReplaceAllString(strings.Join(args, " "), "=")}) {
		errs = append(errs, o.parse(item))
	}
	if o.workspace != "" {
		o.workspace, err = arguments.ParsePath(o.workspace)
	}
	return errors.Join(append(errs, err)...)
}

func (o *options) parse(item string) error {
	typed, value, assigns := strings.Cut(item, "=")
	typed, removes := strings.CutSuffix(typed, "-")
	if assigns == removes {
		return fmt.Errorf("%.80q is neither LIMIT=AMOUNT, such as pods=20, nor LIMIT-; name a workspace with --for", item)
	}
	name, err := quota.ParseName(typed)
	if o.changes[name] = nil; err == nil && assigns {
		var amount resource.Quantity
		amount, err = quota.ParseAmount(name, value)
		o.changes[name] = &amount
	}
	return err
}

func listTargets(ctx context.Context, w *kcp.Workspace) ([]*workload.SyncTarget, error) {
	targets, err := w.Targets().List(ctx)
	if remote.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("listing sync targets: %w", err)
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("%s has no sync target, so it is no location; a tenant sees their quota with `%s usage`", w.Path, terminal.CommandName)
	}
	return targets, nil
}

func (o *options) run(ctx context.Context, w *kcp.Workspace) error {
	var policy quota.Policy
	// Of two operators at once, the second finds the first target changed, and starts again from that.
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		targets, err := listTargets(ctx, w)
		if err != nil {
			return err
		}
		if policy, err = locationsPolicy(w, targets); err != nil || len(o.changes) == 0 {
			return err
		}
		if err = o.edit(ctx, w, &policy); err != nil {
			return err
		}
		return store(ctx, w, targets, policy)
	})
	if err != nil {
		return err
	}
	return show(w, policy)
}

// locationsPolicy is that of the first target that has one.
func locationsPolicy(w *kcp.Workspace, targets []*workload.SyncTarget) (quota.Policy, error) {
	i := slices.IndexFunc(targets, func(t *workload.SyncTarget) bool { return metav1.HasAnnotation(t.ObjectMeta, workload.AnnotationQuota) })
	if i < 0 {
		return quota.Policy{}, nil
	}
	for _, other := range targets {
		if other.Annotations[workload.AnnotationQuota] != targets[i].Annotations[workload.AnnotationQuota] {
			w.Warnf("sync target %s has other quotas than %s; setting any limit gives it the same", other.Name, targets[i].Name)
		}
	}
	return quota.Of(targets[i])
}

func (o *options) edit(ctx context.Context, w *kcp.Workspace, policy *quota.Policy) error {
	if o.workspace == "" {
		policy.Default = o.apply(policy.Default)
		return nil
	}
	cluster, err := o.resolve(ctx, w, *policy)
	if err != nil {
		return err
	}
	exception := policy.Exceptions[cluster]
	if exception.Hard = o.apply(exception.Hard); o.workspace != cluster {
		exception.Path = o.workspace
	}
	if policy.Exceptions == nil {
		policy.Exceptions = map[string]quota.Exception{}
	}
	if policy.Exceptions[cluster] = exception; len(exception.Hard) == 0 {
		delete(policy.Exceptions, cluster)
	}
	return nil
}

func (o *options) apply(before corev1.ResourceList) corev1.ResourceList {
	hard := corev1.ResourceList{}
	maps.Copy(hard, before)
	for name, amount := range o.changes {
		if delete(hard, name); amount != nil {
			hard[name] = *amount
		}
	}
	return hard
}

// resolve asks kcp, and never goes by the path on a binding, which a tenant could make that of a favoured team.
func (o *options) resolve(ctx context.Context, w *kcp.Workspace, policy quota.Policy) (string, error) {
	if _, known := policy.Exceptions[o.workspace]; known {
		return o.workspace, nil
	}
	cluster, _, err := tenants.Identify(ctx, w, o.workspace)
	if err == nil {
		return cluster, nil
	}
	for cluster, exception := range policy.Exceptions {
		if exception.Path == o.workspace {
			return cluster, nil // It may have been deleted.
		}
	}
	if bindings, _ := tenants.Bindings(ctx, w); bindings[o.workspace] != nil {
		return o.workspace, nil
	}
	return "", fmt.Errorf("--for: %s does not exist, or you may not read it (%w). Give its logical cluster, which `%s usage` shows",
		o.workspace, err, terminal.CommandName)
}

func store(ctx context.Context, w *kcp.Workspace, targets []*workload.SyncTarget, policy quota.Policy) error {
	text, err := policy.Encode()
	if err != nil {
		return err
	}
	for i, target := range targets {
		metadata := remote.Fields{"uid": target.UID, "annotations": remote.Fields{workload.AnnotationQuota: text}}
		if i == 0 {
			metadata["resourceVersion"] = target.ResourceVersion
		}
		if _, err := w.Targets().Patch(ctx, target.Name, remote.Fields{"metadata": metadata}); err != nil {
			return fmt.Errorf("updating sync target %s: %w; run this again", target.Name, err)
		}
	}
	return nil
}

func show(w *kcp.Workspace, policy quota.Policy) error {
	limits := corev1.ResourceList{quota.Bytes: quota.DefaultBytes}
	maps.Copy(limits, policy.Default)
	var lines []string
	for cluster, exception := range policy.Exceptions {
		lines = append(lines, cmp.Or(exception.Path, cluster)+"\t"+quota.Format(exception.Hard))
	}
	slices.Sort(lines)
	table := tabwriter.NewWriter(w.Out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, strings.Join(append([]string{"WORKSPACE\tLIMITS ON EACH CLUSTER", "(default)\t" + quota.Format(limits)}, lines...), "\n"))
	return table.Flush()
}
