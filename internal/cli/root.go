// Package cli puts the commands of `kubectl kcp workload` together. Each has a package below this one.
// Results go to standard output; progress and warnings go to standard error.
package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli/bind"
	"github.com/syncer/syncer/internal/cli/connect"
	"github.com/syncer/syncer/internal/cli/detach"
	"github.com/syncer/syncer/internal/cli/doctor"
	"github.com/syncer/syncer/internal/cli/drain"
	"github.com/syncer/syncer/internal/cli/helddeletions"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/list"
	"github.com/syncer/syncer/internal/cli/register"
	"github.com/syncer/syncer/internal/cli/setquota"
	"github.com/syncer/syncer/internal/cli/showusage"
	"github.com/syncer/syncer/internal/cli/terminal"
)

// NewCommand returns the plugin's root command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-kcp-workload",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: terminal.CommandName},
		Short:       "Run the workloads of kcp workspaces on Kubernetes clusters",
		Example: `  # As an operator, in a location workspace: register a cluster and start its syncer.
  kubectl kcp workload sync west --syncer-image IMAGE -o west.yaml
  kubectl --context west apply -f west.yaml

  # As a tenant, in your own workspace: get the location's APIs.
  kubectl kcp workload bind root:locations`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	c := kcp.NewConnection(root.PersistentFlags())
	root.AddCommand(
		register.NewCommand(c), bind.NewCommand(c), connect.NewCommand(c), list.NewCommand(c),
		setquota.NewCommand(c), showusage.NewCommand(c),
		drain.NewCordonCommand(c), drain.NewUncordonCommand(c), drain.NewCommand(c),
		helddeletions.NewCommand(c), detach.NewCommand(c), doctor.NewCommand(c), doctor.NewTraceCommand(c),
	)
	return root
}
