// Package cli implements `kubectl kcp workload`, for kcp v0.11 and current kcp.
// Results go to standard output; progress and warnings go to standard error.
package cli

import (
	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli"
	"github.com/syncer/syncer/internal/cli/doctor"
)

// NewCommand returns the plugin's root command.
func NewCommand() *cobra.Command { return cli.NewCommand() }

// ExitCode is the error of a command whose report has said everything. The process should exit with it, and print nothing more.
type ExitCode = doctor.ExitCode
