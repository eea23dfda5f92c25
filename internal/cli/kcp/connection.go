package kcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/terminal"
)

const defaultRequestTimeout = 30 * time.Second

// Connection holds kubectl's usual connection flags.
type Connection struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

// NewConnection adds the flags.
func NewConnection(flags *pflag.FlagSet) *Connection {
	c := &Connection{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags.StringVar(&c.rules.ExplicitPath, "kubeconfig", "", "Path to the kubeconfig file of the kcp workspace")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Default, names.Timeout.Description = defaultRequestTimeout.String(), "How long to wait for a single request"
	// Everything here is cluster-scoped, and sync has a --namespace of its own.
	names.ContextOverrideFlags.Namespace.LongName = ""
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	return c
}

// Run connects, and then runs a command that takes one argument.
func (c *Connection) Run(command func(context.Context, *Workspace, string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		w, err := c.Connect(cmd)
		if err != nil {
			return err
		}
		return command(cmd.Context(), w, args[0])
	}
}

// Connect reaches the workspace that the flags name, and learns what its kcp can do.
func (c *Connection) Connect(cmd *cobra.Command) (*Workspace, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig found, or its current context names no server; " +
			"set KUBECONFIG or --kubeconfig to one that points at a kcp workspace")
	}
	if err != nil {
		return nil, err
	}
	raw, _ := loader.RawConfig() // It has just been read.
	gateway := c.bypassGateway(raw, config)
	config.Host = strings.TrimRight(config.Host, "/")
	server, path, found := strings.Cut(config.Host, "/clusters/")
	if !found {
		return nil, fmt.Errorf("%s is not a kcp workspace, whose address ends in /clusters/PATH; choose one with --context or `kubectl ws`",
			config.Host)
	}
	api, err := remote.New(config)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Console: terminal.Of(cmd), API: api, Server: server, Path: path, Gateway: gateway}
	w.shardCA = w.lookUpShardCA(cmd.Context())
	return w, w.discover(cmd.Context())
}

// Kubeconfig returns the value of --kubeconfig.
func (c *Connection) Kubeconfig() string { return c.rules.ExplicitPath }

// RequestTimeout returns the value of --request-timeout.
func (c *Connection) RequestTimeout() string { return c.overrides.Timeout }

// Namespace returns the current context's. If the kubeconfig cannot be read, Connect says so.
func (c *Connection) Namespace() string {
	namespace, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides).Namespace()
	return namespace
}

// CompleteTarget completes the name of a sync target in a shell.
func (c *Connection) CompleteTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	w, err := c.Connect(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	names := slices.DeleteFunc(w.TargetNames(cmd.Context()), func(name string) bool { return !strings.HasPrefix(name, typed) })
	return names, cobra.ShellCompDirectiveNoFileComp
}
