// Package terminal is where the plugin's commands write, and how they wait.
package terminal

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// CommandName is how users run the plugin.
const CommandName = "kubectl kcp workload"

// Console is where a command writes.
type Console struct{ Out, Progress io.Writer }

// Of returns a command's console.
func Of(cmd *cobra.Command) Console {
	return Console{Out: cmd.OutOrStdout(), Progress: cmd.ErrOrStderr()}
}

// Printf writes a line of the result.
func (c Console) Printf(format string, args ...any) { writeLine(c.Out, format, args...) }

// Notef writes a line of progress.
func (c Console) Notef(format string, args ...any) { writeLine(c.Progress, format, args...) }

// Warnf writes a warning.
func (c Console) Warnf(format string, args ...any) { c.Notef("Warning: "+format, args...) }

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

// Describe puts a condition that is not true on one line.
func Describe(c workload.Condition) string {
	summary, _, _ := strings.Cut(cmp.Or(c.Message, c.Reason), "\n")
	return fmt.Sprintf("%s is %s: %s", c.Type, c.Status, summary)
}
