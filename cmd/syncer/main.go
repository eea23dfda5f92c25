// Command syncer copies workloads from kcp workspaces to the cluster that it
// runs in, and their status back.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/gateway"
	"github.com/syncer/syncer/internal/version"
	"github.com/syncer/syncer/pkg/syncer"
	"github.com/syncer/syncer/pkg/syncer/dns"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	command, err := newCommand().ExecuteContextC(ctx)
	stop()
	if err != nil {
		reportFailure(command, err)
	}
	klog.Flush()
	if err != nil {
		os.Exit(1)
	}
}

// reportFailure keeps to the log's format, since a collector of JSON would drop the one line that matters.
func reportFailure(command *cobra.Command, err error) {
	if format, _ := command.Flags().GetString("logging-format"); strings.EqualFold(format, "json") {
		klog.ErrorS(err, "The syncer cannot run; see syncer --help")
		return
	}
	fmt.Fprintf(os.Stderr, "%s cannot run:\n  %s\nSee %[1]s --help.\n", command.CommandPath(), strings.ReplaceAll(err.Error(), "\n", "\n  "))
}

func newCommand() *cobra.Command {
	o := newOptions()
	command := &cobra.Command{
		Use:   "syncer",
		Short: "Copy workloads from kcp workspaces to this cluster, and their status back",
		Long: "Copy workloads from kcp workspaces to this cluster, and their status back.\n\n" +
			"`kubectl kcp workload sync` writes a manifest with the right flags. The environment\n" +
			"variable NAMESPACE names the syncer's own namespace, and POD_NAME this replica.",
		Version: version.String(), SilenceUsage: true, SilenceErrors: true,
		// Options parses the flags itself, to go on after a mistake and report them all.
		DisableFlagParsing: true, Args: cobra.ArbitraryArgs,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(command *cobra.Command, args []string) error {
			parseErr := parseAll(command.Flags(), args)
			if help, _ := command.Flags().GetBool("help"); help {
				return command.Help()
			}
			if show, _ := command.Flags().GetBool("version"); show {
				fmt.Fprintln(command.OutOrStdout(), "syncer", command.Version)
				return nil
			}
			config, err := o.complete()
			if err = errors.Join(parseErr, err); err != nil {
				return errors.Join(err, config.Validate())
			}
			saveMemory(config)
			return syncer.Run(command.Context(), config)
		},
	}
	o.addFlags(command.Flags())
	command.AddCommand(dns.NewCommand(), gateway.NewCommand())
	return command
}
