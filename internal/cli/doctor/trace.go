package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

type traceOptions struct {
	diagnosis
	kind, name, namespace string
}

// NewTraceCommand returns the command trace.
func NewTraceCommand(c *kcp.Connection) *cobra.Command {
	o := &traceOptions{}
	cmd := &cobra.Command{
		Use:   "trace KIND/NAME",
		Short: "Say where an object of this workspace runs, and why it is stuck",
		Long: `Follow one object from this workspace to its cluster: its kind, binding and placement, whether a syncer has taken it up,
its errors, status and pods, and who holds up its deletion. It needs only a tenant's rights.

` + exitCodesHelp,
		Example: `  kubectl kcp workload trace deployment/web
  kubectl kcp workload trace svc web -n shop -o json`,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(args) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.namespace == "" {
				o.namespace = c.Namespace()
			}
			return o.report(cmd, c, o.check)
		},
	}
	o.addFlags(cmd)
	cmd.Flags().StringVarP(&o.namespace, "namespace", "n", "", "The object's namespace (default: the current context's)")
	return cmd
}

func (o *traceOptions) complete(args []string) error {
	errs := []error{o.diagnosis.complete()}
	if len(args) == 1 {
		args = strings.SplitN(args[0], "/", 2)
	}
	if len(args) != 2 || strings.TrimSpace(args[0]) == "" || strings.Contains(args[0], "/") {
		errs = append(errs, errors.New("expected one object, as KIND/NAME or KIND NAME, such as deployment/web"))
	} else {
		// Every kind that can be synced has lower-case names.
		o.kind, o.name = strings.TrimSpace(args[0]), strings.ToLower(strings.TrimSpace(args[1]))
		errs = append(errs, checkObjectName(o.name))
	}
	if o.namespace = strings.ToLower(strings.TrimSpace(o.namespace)); o.namespace != "" && len(validation.IsDNS1123Label(o.namespace)) > 0 {
		errs = append(errs, fmt.Errorf("--namespace: %.80q is not the name of a namespace", o.namespace))
	}
	return errors.Join(errs...)
}

func (o *traceOptions) check(ctx context.Context, w *kcp.Workspace, run diagnose.Run) ([]diagnose.Finding, error) {
	served := readCatalogue(ctx, w.API)
	t := &diagnose.Trace{Workspace: readWorkspace(ctx, w, run, served), Kind: o.kind, Name: o.name}
	switch found := served.matching(o.kind); len(found) {
	case 0:
		return t.Check(), nil
	case 1:
		t.Resource = schema.ParseGroupResource(found[0])
	default:
		return nil, fmt.Errorf("%q is ambiguous; write one of %s", o.kind, strings.Join(found, ", "))
	}
	resource := served.resources[t.Resource]
	if resource.Namespaced {
		t.Namespace = o.namespace
	}
	t.Object = readObject(ctx, w.API, remote.Versioned(resource), t.Namespace, t.Name)
	t.Home = readObject(ctx, w.API, kcp.NamespaceResource, "", t.HomeName())
	for _, resource := range kube.PodMakers {
		if mirrored, found := served.lookUp(resource.String()); found && t.MakesPods() && !w.Can.SyncerWorkspaces {
			mirrors := readObjects(ctx, w.API, mirrored, t.Namespace, workload.LabelMirror)
			t.Mirrors = diagnose.Read(append(t.Mirrors.Value, mirrors.Value...), cmp.Or(t.Mirrors.Err, mirrors.Err))
		}
	}
	return t.Check(), nil
}
