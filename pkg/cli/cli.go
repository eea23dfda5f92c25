// Package cli implements `kubectl kcp workload`, for kcp v0.11 and current kcp.
// Results go to standard output; progress and warnings go to standard error.
package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/internal/cli"
	"github.com/syncer/syncer/internal/cli/doctor"
)

// NewCommand returns the plugin's root command.
func NewCommand() *cobra.Command {
	root := cli.NewCommand()
	convertExitCodes(root)
	return root
}

// ExitCode is the error of a command whose report has said everything. The process should exit with it, and print nothing more.
type ExitCode int

func (c ExitCode) Error() string { return doctor.ExitCode(c).Error() }

// convertExitCodes has every command return this package's ExitCode. An alias would be simpler, but apidiff counts it as a change.
func convertExitCodes(command *cobra.Command) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			err := run(command, args)
			if code, reported := errors.AsType[doctor.ExitCode](err); reported {
				return ExitCode(code)
			}
			return err
		}
	}
	for _, child := range command.Commands() {
		convertExitCodes(child)
	}
}
