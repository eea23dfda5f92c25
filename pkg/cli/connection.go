package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const defaultRequestTimeout = 30 * time.Second

// connection holds kubectl's usual connection flags.
type connection struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func newConnection(flags *pflag.FlagSet) *connection {
	c := &connection{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags.StringVar(&c.rules.ExplicitPath, "kubeconfig", "", "Path to the kubeconfig file of the kcp workspace")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Default, names.Timeout.Description = defaultRequestTimeout.String(), "How long to wait for a single request"
	// Everything here is cluster-scoped, and sync has a --namespace of its own.
	names.ContextOverrideFlags.Namespace.LongName = ""
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	return c
}

// run connects, and then runs a command that takes one argument.
func (c *connection) run(command func(context.Context, *workspace, string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		w, err := c.connect(cmd)
		if err != nil {
			return err
		}
		return command(cmd.Context(), w, args[0])
	}
}

func (c *connection) connect(cmd *cobra.Command) (*workspace, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, &c.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig found, or its current context names no server; set KUBECONFIG or --kubeconfig to one that points at a kcp workspace")
	}
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst = 100, 200
	config.Host = strings.TrimRight(config.Host, "/")
	server, path, found := strings.Cut(config.Host, "/clusters/")
	if !found {
		return nil, fmt.Errorf("%s is not a kcp workspace, whose address ends in /clusters/PATH; choose one with --context or `kubectl ws`", config.Host)
	}
	w, err := newWorkspace(config, consoleOf(cmd))
	if err != nil {
		return nil, err
	}
	w.server, w.path = server, path
	return w, w.discover(cmd.Context())
}

// workspace is a kcp workspace, and the console of the command that works on it.
type workspace struct {
	console
	flavour
	// server is kcp's address without a workspace.
	server string
	path   string

	config    *rest.Config
	dynamic   dynamic.Interface
	discovery *discovery.DiscoveryClient
}

func newWorkspace(config *rest.Config, console console) (w *workspace, err error) {
	w = &workspace{console: console, config: config}
	if w.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	w.discovery, err = discovery.NewDiscoveryClientForConfig(config)
	return w, err
}

// at returns a client for another address of the same kcp, with the same credentials.
func (w *workspace) at(url string) (*workspace, error) {
	config := rest.CopyConfig(w.config)
	config.Host = url
	other, err := newWorkspace(config, w.console)
	if err != nil {
		return nil, err
	}
	other.flavour, other.server = w.flavour, w.server
	return other, nil
}

func (w *workspace) discover(ctx context.Context) error {
	groups, err := fetch[metav1.APIGroupList](ctx, w, "/apis")
	switch {
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		return fmt.Errorf("workspace %s does not exist, or you have no access to it: %w", w.path, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("kcp at %s does not accept your credentials; log in again: %w", w.server, err)
	case err != nil:
		return fmt.Errorf("reaching kcp at %s: %w", w.server, err)
	}
	w.flavour, err = flavourOf(metav1.ExtractGroupVersions(groups))
	return err
}

// flavour is what the plugin needs to know of a kcp. It comes from discovery,
// since version numbers depend on how a server was built.
type flavour struct {
	// legacy is true for kcp v0.11, which places workloads and exports their APIs itself.
	legacy bool
	// apisVersion is the version of apis.kcp.io for exports and bindings.
	apisVersion string
}

func flavourOf(groupVersions []string) (flavour, error) {
	for _, version := range []string{apisV1alpha1, apisV1alpha2} {
		if slices.Contains(groupVersions, apisGroup+"/"+version) {
			return flavour{legacy: slices.Contains(groupVersions, placementResource.GroupVersion().String()), apisVersion: version}, nil
		}
	}
	return flavour{}, fmt.Errorf("the server offers neither %s nor %s of %s; it must be kcp v0.11, or v0.26 or later", apisV1alpha1, apisV1alpha2, apisGroup)
}
