// Package cli implements `kubectl kcp workload`, for kcp v0.11 and current kcp.
// Results go to standard output; progress and warnings go to standard error.
package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
)

const commandName = "kubectl kcp workload"

// NewCommand returns the plugin's root command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-kcp-workload",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: commandName},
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
	c := newConnection(root.PersistentFlags())
	root.AddCommand(
		newSyncCommand(c), newBindCommand(c), newListCommand(c),
		newCordonCommand(c), newUncordonCommand(c), newDrainCommand(c),
		newHeldDeletionsCommand(c), newDetachCommand(c), newDoctorCommand(c), newTraceCommand(c),
	)
	return root
}

// oneArgument requires exactly one argument, and says what it is.
func oneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("expected one argument, %s, but got %d; see `%s --help`", what, len(args), cmd.CommandPath())
		}
		return nil
	}
}

// console is where a command writes.
type console struct{ out, progress io.Writer }

func consoleOf(cmd *cobra.Command) console {
	return console{out: cmd.OutOrStdout(), progress: cmd.ErrOrStderr()}
}

func (c console) printf(format string, args ...any) { writeLine(c.out, format, args...) }
func (c console) notef(format string, args ...any)  { writeLine(c.progress, format, args...) }
func (c console) warnf(format string, args ...any)  { c.notef("Warning: "+format, args...) }

// writeLine blanks control characters: much of the text comes from objects that
// others wrote, and must not steer the terminal.
func writeLine(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' {
			return ' '
		}
		return r
	}, fmt.Sprintf(format, args...)))
}

// splitList reads the values of a list flag as people type and paste them.
func splitList(values []string) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool {
		return r == ',' || r == '\uFEFF' || unicode.IsSpace(r)
	})
}
