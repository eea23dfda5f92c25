// Package connect is the command connect, which adds a kubeconfig context that goes through a gateway.
package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/gatewayaddress"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/terminal"
)

type options struct{ name, caFile string }

// NewCommand returns the command connect.
func NewCommand(c *kcp.Connection) *cobra.Command {
	o := &options{}
	cmd := &cobra.Command{
		Use:   "connect [GATEWAY]",
		Short: "Switch to a kubeconfig context in which logs, exec and port-forward work",
		Long: `Add a kubeconfig context that reaches this workspace through a gateway, and switch to it. Everything else works there as before.

Without an address it takes the gateway that the workspace's location offers. The gateway sees your kcp token, as kcp does.`,
		Example: `  # Use the location's gateway.
  kubectl kcp workload connect
  kubectl logs deployment/web`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			w, err := c.Connect(cmd)
			if err != nil {
				return err
			}
			return o.run(cmd.Context(), c, w, args)
		},
	}
	cmd.Flags().StringVar(&o.name, "name", "gateway", "The name of the new context")
	cmd.Flags().StringVar(&o.caFile, "gateway-ca-file", "", "The authority of GATEWAY's certificate (default: kcp's, or the system's)")
	return cmd
}

func (o *options) run(ctx context.Context, c *kcp.Connection, w *kcp.Workspace, args []string) error {
	if config := w.Config; config.BearerToken == "" && config.BearerTokenFile == "" && config.ExecProvider == nil && config.AuthProvider == nil {
		return errors.New("your kubeconfig has no token for kcp, and a client certificate cannot pass through a gateway; " +
			"use a user with a token, or ask kcp's operator to map the gateway into the front proxy")
	}
	gateway, err := o.gateway(ctx, w, args)
	if err != nil {
		return err
	}
	if err := gateway.Greet(ctx); err != nil {
		return fmt.Errorf("the kubeconfig is unchanged: %w", err)
	}
	before, after, err := c.UseGateway(w, gateway, o.name)
	if err != nil {
		return err
	}
	w.Printf("Switched to context %s, which reaches %s through %s.", after, w.Path, gateway.URL)
	if before != after {
		w.Notef("To go back:\n  kubectl config use-context %q", before)
	}
	return nil
}

func (o *options) gateway(ctx context.Context, w *kcp.Workspace, args []string) (gatewayaddress.Address, error) {
	if len(args) > 0 {
		typed, err := gatewayaddress.Parse(args[0], o.caFile)
		if err != nil {
			return typed, err
		}
		return typed.WithAuthority(ctx, w.Config, "--gateway-ca-file")
	}
	offered, location, err := w.OfferedGateway(ctx)
	switch {
	case o.caFile != "":
		err = errors.New("--gateway-ca-file needs the gateway's address")
	case err != nil:
		err = fmt.Errorf("reading which gateway the location offers: %w\nAsk an admin of the workspace for its address, and give that", err)
	case location == "":
		err = fmt.Errorf("workspace %s binds no location that offers a gateway. Give the address of one, or ask the location's operator "+
			"to run `%s sync --gateway`", w.Path, terminal.CommandName)
	default:
		w.Notef("Location %s offers the gateway %s.", location, offered.URL)
	}
	return offered, err
}
