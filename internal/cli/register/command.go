// Package register is the command sync, which registers a cluster.
package register

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/arguments"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/manifests"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/resourcename"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/cli/webhook"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// NewCommand returns the command sync.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &syncOptions{}
	cmd := &cobra.Command{
		Use:   "sync NAME --syncer-image IMAGE -o FILE",
		Short: "Register a cluster in this workspace and write its syncer's manifest",
		Long: `Register a cluster in this workspace, give its syncer access, and write the manifest to apply to the cluster.

NAME has at most 37 characters. Name built-in resources as you would for kubectl, and custom ones as "kubectl get crds" does.

Running it again is safe. It keeps the target's token, resources, labels, exports, namespaces, replicas, gateway, --qps, --burst,
--syncer-arg and --relay-events, unless a flag changes them. You must repeat --feature-gates, --api-import-poll-interval and
--downstream-namespace-clean-delay. The target gets any new default kinds, unless --replace-resources had dropped some of the old ones.

If kcp's shards have another authority than its front proxy, it is read from this workspace's ConfigMap default/kube-root-ca.crt.`,
		Example: `  # Register a cluster and start its syncer.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml
  kubectl --context west apply -f west.yaml

  # Offer a custom resource too, and apply the manifest in one step.
  kubectl kcp workload sync west --syncer-image IMAGE --resources widgets.example.com -o - | kubectl --context west apply -f -

  # Let tenants use kubectl logs, exec and port-forward.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml --gateway https://gateway.example.com

  # Hold tenants' pods to the strictest level of Pod Security.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml --syncer-arg=--pod-security=restricted

  # Write values for the Helm chart, with the credentials in a file of their own.
  kubectl kcp workload sync west --syncer-image IMAGE --format helm -o west.yaml --credentials-file west.kubeconfig`,
		Args:              arguments.One(arguments.Target),
		ValidArgsFunction: c.CompleteTarget,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(args[0]) },
		RunE:              c.Run(o.run),
	}
	o.addFlags(cmd)
	return cmd
}

func (o *syncOptions) run(ctx context.Context, w *kcp.Workspace, name string) error {
	if err := o.checkWithServers(ctx, w); err != nil {
		return err
	}
	if !w.Can.WorkloadKinds {
		if o.changed("apiexports") {
			w.Warnf("--apiexports is for kcp v0.11; here a location has the one export %q", workload.ExportName)
		}
		if err := prepareLocation(ctx, w, o.timeout); err != nil {
			return err
		}
	}
	target, s, err := o.register(ctx, w, name)
	if err != nil {
		return err
	}
	if more := optionalClaims(w.Can, s); len(more) > 0 {
		if err := ensureClaims(ctx, w, more...); err != nil {
			return err
		}
	}
	resources, err := syncedResources(ctx, w, target, s, o.timeout)
	if err != nil {
		return err
	}
	if s.Gateway.URL != "" || o.changed("gateway") {
		if err := errors.Join(offerGateway(ctx, w, s.Gateway), webhook.Update(ctx, w)); err != nil {
			return fmt.Errorf("offering the gateway to tenants: %w", err)
		}
	}
	kubeconfig, err := o.grant(ctx, w, target.Identity(), s)
	if err != nil {
		return err
	}
	return o.output(w, manifests.Config{
		Target: target.Identity(), Namespace: s.Namespace, Image: o.image, Replicas: s.Replicas,
		Args: o.syncerArgs(s), Resources: resources, Shown: s.Shown, Streams: o.streams(s), Webhooks: s.Judges() && !w.Can.PublishesAPIs, Kubeconfig: kubeconfig,
	})
}

// checkWithServers comes before anything is written.
func (o *syncOptions) checkWithServers(ctx context.Context, w *kcp.Workspace) error {
	err := errors.Join(o.resolveNames(ctx, w), o.resolveShown(w), o.checkGateway(ctx, w))
	if err == nil && o.relayEvents {
		err = w.CheckEventsClaim(ctx, "--relay-events")
	}
	return err
}

// grant gives the syncer its rights in kcp, and returns its kubeconfig.
func (o *syncOptions) grant(ctx context.Context, w *kcp.Workspace, id workload.Identity, s syncsettings.Settings) (kubeconfig []byte, err error) {
	if err := access.Grant(ctx, w, id, s, o.streams(s)); err != nil {
		return nil, err
	}
	if kubeconfig = o.ownKubeconfig; kubeconfig == nil {
		if kubeconfig, err = access.TokenKubeconfig(ctx, w, id, s, o.timeout); err != nil {
			return nil, err
		}
	}
	if kubeconfig, err = access.WithShardCA(kubeconfig, w); err != nil {
		return nil, err
	}
	return access.WithGateway(kubeconfig, s.Gateway)
}

// resolveNames replaces the typed names by exact ones, before anything is written.
func (o *syncOptions) resolveNames(ctx context.Context, w *kcp.Workspace) error {
	if len(o.resources) == 0 {
		return nil
	}
	imports, err := remote.ClientFor[kcp.APIImport](w.API, kcp.ImportResource, "").List(ctx)
	if remote.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the imported APIs: %w", err)
	}
	var imported []resourcename.Resource
	for _, i := range imports {
		imported = append(imported, resourcename.Known(i.Spec.GroupVersion.Group, i.Spec.Plural, i.Spec.Kind, i.Spec.ShortNames...))
	}
	var notes []string
	o.resources, notes, err = resourcename.Resolve(o.resources, imported)
	for _, note := range notes {
		w.Warnf("%s", note)
	}
	return err
}

func (o *syncOptions) resolveShown(w *kcp.Workspace) error {
	typed := arguments.SplitList(o.shown)
	if o.shown = nil; len(typed) > 0 && w.Can.PublishesAPIs {
		return errors.New("--show-resources needs mirrors, which kcp v0.11 cannot have")
	}
	for _, name := range typed {
		found := resourcename.Match(name, resourcename.Builtin)
		if _, shown := mirrored.Of(schema.ParseGroupResource(strings.Join(found, ""))); !shown {
			return fmt.Errorf("--show-resources: %q is no kind that has mirrors, as storageclasses and endpoints do", name)
		}
		o.shown = append(o.shown, found...)
	}
	return nil
}
