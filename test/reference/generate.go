// Package reference keeps docs/reference.md in step with the code. It writes the
// tables that the code can describe itself, and finds the names that the others must list.
package reference

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/syncer/syncer/internal/metrics"
)

// Replace puts content between the page's two markers of that name.
func Replace(page, name, content string) (string, error) {
	begin, end := "<!-- generated: "+name+" -->\n", "<!-- end: "+name+" -->\n"
	before, rest, begun := strings.Cut(page, begin)
	_, after, ended := strings.Cut(rest, end)
	if !begun || !ended {
		return "", fmt.Errorf("the page lacks the lines %q and %q", begin, end)
	}
	return before + begin + content + end + after, nil
}

// Flags describes a command and those below it. Flags that all of them take are only named, being kubectl's.
func Flags(command *cobra.Command) string {
	var out, rows strings.Builder
	var shared []string
	command.LocalFlags().VisitAll(func(f *pflag.Flag) {
		switch {
		case f.Hidden || f.Name == "help":
		case command.PersistentFlags().Lookup(f.Name) != nil:
			shared = append(shared, code("--"+f.Name))
		default:
			rows.WriteString(flagRow(f))
		}
	})
	if command.Runnable() || len(shared) > 0 {
		_, arguments, _ := strings.Cut(command.Use, " ")
		fmt.Fprintf(&out, "\n### %s\n\n%s.\n", code(strings.TrimSpace(command.CommandPath()+" "+arguments)), command.Short)
	}
	if len(shared) > 0 {
		fmt.Fprintf(&out, "Every command takes kubectl's %s.\n", strings.Join(shared, ", "))
	}
	if rows.Len() > 0 {
		out.WriteString("\n" + row("Flag", "Default", "Meaning") + row("---", "---", "---") + rows.String())
	}
	for _, child := range command.Commands() {
		out.WriteString(Flags(child))
	}
	return out.String()
}

func flagRow(f *pflag.Flag) string {
	name, value := code("--"+f.Name), code(strings.Trim(f.DefValue, "[]"))
	if f.Shorthand != "" {
		name += ", " + code("-"+f.Shorthand)
	}
	if f.DefValue == "false" {
		value = ""
	}
	return row(name, value, strings.TrimSuffix(f.Usage, "."))
}

// Metrics describes the syncer's own metrics.
func Metrics() string {
	table := "\n" + row("Metric", "Type", "Labels", "Meaning") + row("---", "---", "---", "---")
	for _, m := range metrics.Catalog() {
		table += row(code(m.Name), m.Type, strings.Join(m.Labels, ", "), strings.TrimSuffix(m.Help, "."))
	}
	return table
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func row(cells ...string) string {
	line := "|"
	for _, cell := range cells {
		line += strings.TrimRight(" "+strings.ReplaceAll(cell, "|", `\|`), " ") + " |"
	}
	return line + "\n"
}
