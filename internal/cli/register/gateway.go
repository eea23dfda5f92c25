package register

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/cli/access"
	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func (o *syncOptions) parseGateway() (err error) {
	switch {
	case strings.TrimSpace(o.gatewayURL) != "":
		if o.gateway, err = gatewayaddress.Parse(o.gatewayURL, o.gatewayCAFile); err != nil {
			return fmt.Errorf("--gateway: %w", err)
		}
	case o.gatewayCAFile != "":
		return errors.New("--gateway-ca-file needs --gateway")
	}
	return nil
}

// checkGateway comes before anything is written.
func (o *syncOptions) checkGateway(ctx context.Context, w *kcp.Workspace) (err error) {
	if o.gateway.URL == "" {
		return nil
	}
	if o.ownKubeconfig != nil {
		if _, err := access.WithGateway(o.ownKubeconfig, o.gateway); err != nil {
			return err
		}
	}
	o.gateway, err = o.gateway.WithAuthority(ctx, w.Config, "--gateway-ca-file")
	return err
}

// streams reports whether the syncer serves logs and exec, by either way, and so needs the rights for that.
func (o *syncOptions) streams(s syncsettings.Settings) bool {
	return s.Gateway.URL != "" || slices.ContainsFunc(o.featureGates, func(gate string) bool { return strings.EqualFold(gate, "KCPSyncerTunnel=true") })
}

// offerGateway tells the location's tenants of this target's gateway or, if it has none, of another target's.
func offerGateway(ctx context.Context, w *kcp.Workspace, own gatewayaddress.Address) error {
	targets, err := w.Targets().List(ctx)
	if err != nil {
		return err
	}
	for _, target := range targets {
		s, _ := syncsettings.Of(w.Can, target) // Damaged settings name no gateway.
		if own.URL == "" {
			own = s.Gateway
		} else if s.Gateway.URL != own.URL {
			w.Warnf("sync target %s is not connected to %s, so what runs there has no logs or exec; run sync with --gateway for it too", target.Name, own.URL)
		}
	}
	annotations := remote.Fields{workload.AnnotationGateway: nil}
	if own.URL != "" {
		annotations[workload.AnnotationGateway] = own.Encode()
	}
	_, err = w.Exports().Patch(ctx, workload.ExportName, remote.Fields{"metadata": remote.Fields{"annotations": annotations}})
	return remote.IgnoreNotFound(err) // kcp v0.11 makes the export when it likes.
}
