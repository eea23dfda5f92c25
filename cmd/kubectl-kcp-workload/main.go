// Command kubectl-kcp-workload is what kubectl runs for `kubectl kcp workload`.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // For kubeconfigs that use it.

	"github.com/syncer/syncer/internal/version"
	"github.com/syncer/syncer/pkg/cli"
)

func main() {
	err := run()
	if code, reported := errors.AsType[cli.ExitCode](err); reported {
		os.Exit(int(code))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	command := cli.NewCommand()
	command.Version = version.String()
	// kubectl completes a plugin's arguments by running a program of this name, which can be a link to us.
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") {
		command.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	return command.ExecuteContext(ctx)
}
