package dns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	miekg "github.com/miekg/dns"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/kube"
)

const (
	resolverPort = 5353
	apiPort      = 8443
)

// options are the settings of `dns start` and `dns serve`.
type options struct {
	// configMap is for start, and shared for serve.
	configMap, shared, namespace string
	listenAddress, apiAddress    string
	linger                       time.Duration
	kubeconfig                   string
	resolvConf                   string
	upstreams                    []string
	clusterDomain                string
	nodeDomains                  []string
}

// NewCommand returns `dns`, whose subcommands run a resolver until the command's context ends.
func NewCommand() *cobra.Command {
	var own, shared options
	start := own.newCommand("start --configmap-name NAME", "Serve DNS for the pods of one workspace", "configmap-name", own.run)
	start.Flags().StringVar(&own.configMap, "configmap-name", "", "The ConfigMap that maps upstream to downstream namespaces")
	start.Flags().StringVar(&own.listenAddress, "listen-address", ":"+strconv.Itoa(resolverPort), "Where to listen, for UDP and TCP")
	start.Flags().StringVar(&own.apiAddress, "api-listen-address", ":"+strconv.Itoa(apiPort), "Where to serve kubernetes.default.svc; empty for nowhere")

	serve := shared.newCommand("serve --name NAME", "Serve DNS for the pods of all a target's workspaces", "name", shared.runShared)
	serve.Flags().StringVar(&shared.shared, "name", "", "The resolver's name, with which the workspaces' ConfigMaps are labelled")
	serve.Flags().StringVar(&shared.listenAddress, "listen-address", ":"+strconv.Itoa(resolverPort),
		"Where to accept connections once ready. The workspaces' ports are on the same host")
	serve.Flags().DurationVar(&shared.linger, "linger", defaultLinger, "How long to go on answering when told to stop; each workspace adds "+lingerPerWorkspace.String())

	command := &cobra.Command{Use: "dns", Short: "Resolve workspaces' Service names"}
	command.AddCommand(start, serve)
	return command
}

// newCommand has the flags that both subcommands take.
func (o *options) newCommand(use, short, requiredFlag string, run func(context.Context) error) *cobra.Command {
	command := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs, SilenceUsage: true,
		Long: short + ". The syncer deploys this command itself.\nThe environment variable NAMESPACE names the syncer's namespace.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.namespace = os.Getenv("NAMESPACE")
			err := o.complete()
			if o.configMap == "" && o.shared == "" {
				err = errors.Join(fmt.Errorf("--%s is required", requiredFlag), err)
			}
			if err != nil {
				return err
			}
			return run(cmd.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "The cluster's kubeconfig (default: the pod's service account)")
	flags.StringSliceVar(&o.upstreams, "upstream", nil, "The cluster's DNS servers, as IP or IP:PORT (default: those in --resolv-conf)")
	flags.StringVar(&o.clusterDomain, "cluster-domain", "",
		"The cluster's own domain (default: the one in --resolv-conf, else cluster.local)")
	flags.StringVar(&o.resolvConf, "resolv-conf", "/etc/resolv.conf", "The file that is read when --upstream is not given")
	return command
}

// complete fills in the defaults and returns every problem at once.
func (o *options) complete() error {
	var problems []error
	if len(validation.IsValidLabelValue(o.shared)) > 0 {
		problems = append(problems, fmt.Errorf("--name %q is not the name of a Deployment", o.shared))
	}
	if o.namespace == "" {
		problems = append(problems, errors.New("the environment variable NAMESPACE must name the syncer's namespace"))
	}
	if _, _, err := net.SplitHostPort(o.listenAddress); err != nil {
		problems = append(problems, fmt.Errorf("--listen-address must be [HOST]:PORT: %w", err))
	}
	if len(o.upstreams) == 0 {
		problems = append(problems, o.readResolvConf())
	}
	for i, server := range o.upstreams {
		if ip, err := netip.ParseAddr(server); err == nil {
			o.upstreams[i] = netip.AddrPortFrom(ip, 53).String()
		} else if _, err := netip.ParseAddrPort(server); err != nil {
			problems = append(problems, fmt.Errorf("--upstream %q is neither IP nor IP:PORT", server))
		}
	}
	if o.clusterDomain == "" {
		o.clusterDomain = workspaceDomain
	}
	if labels, valid := miekg.IsDomainName(o.clusterDomain); !valid || labels == 0 || o.clusterDomain == "." {
		problems = append(problems, fmt.Errorf("--cluster-domain %q is not a domain such as cluster.local", o.clusterDomain))
	}
	return errors.Join(problems...)
}

func (o *options) readResolvConf() error {
	config, err := miekg.ClientConfigFromFile(o.resolvConf)
	if err != nil {
		return fmt.Errorf("find the cluster's DNS servers (or give --upstream): %w", err)
	}
	if len(config.Servers) == 0 {
		return fmt.Errorf("%s names no DNS server: give --upstream", o.resolvConf)
	}
	o.upstreams = config.Servers
	// The kubelet writes NAMESPACE.svc.DOMAIN, svc.DOMAIN and DOMAIN, and then the node's own.
	if i := slices.IndexFunc(config.Search, func(search string) bool { return strings.HasPrefix(search, "svc.") }); i >= 0 {
		o.clusterDomain = cmp.Or(o.clusterDomain, strings.TrimPrefix(config.Search[i], "svc."))
		o.nodeDomains = config.Search[min(i+2, len(config.Search)):]
	}
	return nil
}

func (o *options) connect() (kube.Client, error) {
	client, err := kube.Connect(kube.ConnectionConfig{Kubeconfig: o.kubeconfig, UserAgent: "kcp-syncer-dns"})
	if err != nil {
		return client, fmt.Errorf("connect to the cluster (outside a pod, give --kubeconfig): %w", err)
	}
	return client, nil
}

func (o *options) newExchanger() exchanger {
	return cached((&forwarder{servers: o.upstreams}).exchange)
}
