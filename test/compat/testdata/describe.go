// This file is laid over cmd/syncer, in the release and in today's code. That
// program then prints one line for each command, flag and metric, and exits.
package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/cli"
)

func init() {
	describeCommand(newCommand())
	describeCommand(cli.NewCommand())
	for _, metric := range metrics.Catalog() {
		fmt.Printf("the %s metric %s with the labels %v\n", metric.Type, metric.Name, slices.Sorted(slices.Values(metric.Labels)))
	}
	os.Exit(0)
}

func describeCommand(command *cobra.Command) {
	path := command.CommandPath()
	fmt.Printf("the command `%s`\n", path)
	for _, alias := range command.Aliases {
		fmt.Printf("the alias %s of `%s`\n", alias, path)
	}
	describeFlag := func(flag *pflag.Flag) {
		fmt.Printf("the %s flag --%s of `%s`\n", flag.Value.Type(), flag.Name, path)
		if flag.Shorthand != "" {
			fmt.Printf("the shorthand -%s for --%s of `%s`\n", flag.Shorthand, flag.Name, path)
		}
	}
	command.LocalFlags().VisitAll(describeFlag)
	command.InheritedFlags().VisitAll(describeFlag)
	for _, child := range command.Commands() {
		describeCommand(child)
	}
}
