package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func newSyncCommand(c *connection) *cobra.Command {
	o := &syncOptions{}
	cmd := &cobra.Command{
		Use:   "sync NAME --syncer-image IMAGE -o FILE",
		Short: "Register a cluster in this workspace and write its syncer's manifest",
		Long: `Register a cluster in this workspace, give its syncer access, and write the manifest to apply to the cluster.

Running it again is safe. It keeps the target's resources, labels, exports, namespaces, replicas and syncer flags unless a flag changes them.`,
		Example: `  # Register a cluster and start its syncer.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml
  kubectl --context west apply -f west.yaml

  # Offer a custom resource too, and apply the manifest in one step.
  kubectl kcp workload sync west --syncer-image IMAGE --resources widgets.example.com -o - | kubectl --context west apply -f -

  # Give each tenant namespace a quota.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml --syncer-arg=--namespace-quota=pods=20

  # Write values for the Helm chart, with the credentials in a file of their own.
  kubectl kcp workload sync west --syncer-image IMAGE --format helm -o west.yaml --credentials-file west.kubeconfig`,
		Args:              oneArgument(targetArgument),
		ValidArgsFunction: c.completeTarget,
		PreRunE:           func(_ *cobra.Command, args []string) error { return o.complete(args[0]) },
		RunE:              c.run(o.run),
	}
	o.addFlags(cmd)
	return cmd
}

func (o *syncOptions) run(ctx context.Context, w *workspace, name string) error {
	if err := o.resolveResources(ctx, w); err != nil {
		return err
	}
	if o.relayEvents {
		if err := w.checkEventsClaim(ctx, "--relay-events"); err != nil {
			return err
		}
	}
	if !w.legacy {
		if o.changed("apiexports") {
			w.warnf("--apiexports is for kcp v0.11; here a location has the one export %q", exportName)
		}
		if err := w.prepareLocation(ctx, o.timeout); err != nil {
			return err
		}
	}
	target, settings, err := o.register(ctx, w, name)
	if err != nil {
		return err
	}
	if settings.RelayEvents {
		if err := w.claim(ctx, true); err != nil {
			return err
		}
	}
	resources, err := w.syncedResources(ctx, target, settings, o.timeout)
	if err != nil {
		return err
	}
	if err := w.grantAccess(ctx, target.Identity(), settings); err != nil {
		return err
	}
	kubeconfig := o.ownKubeconfig
	if kubeconfig == nil {
		if kubeconfig, err = w.tokenKubeconfig(ctx, target.Identity(), settings, o.timeout); err != nil {
			return err
		}
	}
	return o.output(w, manifestConfig{
		target: target.Identity(), namespace: settings.Namespace, image: o.image, replicas: settings.Replicas,
		args: o.syncerArgs(settings), resources: resources, kubeconfig: kubeconfig,
	})
}

// resolveResources replaces the typed names by exact ones, before anything is written.
func (o *syncOptions) resolveResources(ctx context.Context, w *workspace) error {
	if len(o.resources) == 0 {
		return nil
	}
	imports, err := clientFor[apiImport](w, importResource, "").list(ctx)
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("reading the imported APIs: %w", err)
	}
	var imported []knownResource
	for _, i := range imports {
		imported = append(imported, known(i.Spec.GroupVersion.Group, i.Spec.Plural, i.Spec.Kind, i.Spec.ShortNames...))
	}
	var notes []string
	o.resources, notes, err = resolveResources(o.resources, imported)
	for _, note := range notes {
		w.warnf("%s", note)
	}
	return err
}
