package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	miekg "github.com/miekg/dns"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	resolverPort = 5353
	// loadTimeout is how long a new resolver waits for its namespaces. After
	// that it serves without them, so that at least external names resolve.
	loadTimeout = 10 * time.Second
)

// options are the settings of `dns start`.
type options struct {
	configMap, namespace string
	listenAddress        string
	kubeconfig           string
	resolvConf           string
	upstreams            []string
	clusterDomain        string
}

// NewCommand returns `dns`, whose subcommand `start` runs a workspace's
// resolver until the command's context ends.
func NewCommand() *cobra.Command {
	var o options
	start := &cobra.Command{
		Use:   "start --configmap-name NAME",
		Short: "Serve DNS for the pods of one workspace",
		Long: "Serve DNS for the pods of one workspace. The syncer deploys this command itself.\n" +
			"The environment variable NAMESPACE names the ConfigMap's namespace.",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.namespace = os.Getenv("NAMESPACE")
			if err := o.complete(); err != nil {
				return err
			}
			return o.run(cmd.Context())
		},
	}
	flags := start.Flags()
	flags.StringVar(&o.configMap, "configmap-name", "", "The ConfigMap that maps upstream to downstream namespaces")
	flags.StringVar(&o.listenAddress, "listen-address", ":"+strconv.Itoa(resolverPort), "Where to listen, for UDP and TCP")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "The cluster's kubeconfig (default: the pod's service account)")
	flags.StringSliceVar(&o.upstreams, "upstream", nil, "The cluster's DNS servers, as IP or IP:PORT (default: those in --resolv-conf)")
	flags.StringVar(&o.clusterDomain, "cluster-domain", "",
		"The cluster's own domain (default: the one in --resolv-conf, else cluster.local)")
	flags.StringVar(&o.resolvConf, "resolv-conf", "/etc/resolv.conf", "The file that is read when --upstream is not given")

	command := &cobra.Command{Use: "dns", Short: "Resolve a workspace's Service names"}
	command.AddCommand(start)
	return command
}

// complete fills in the defaults and returns every problem at once.
func (o *options) complete() error {
	var problems []error
	if o.configMap == "" {
		problems = append(problems, errors.New("--configmap-name is required"))
	}
	if o.namespace == "" {
		problems = append(problems, errors.New("the environment variable NAMESPACE must name the ConfigMap's namespace"))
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
	for _, search := range config.Search {
		if domain, found := strings.CutPrefix(search, "svc."); found && o.clusterDomain == "" {
			o.clusterDomain = domain
		}
	}
	return nil
}

func (o *options) run(ctx context.Context) error {
	client, err := kube.Connect(kube.ConnectionConfig{Kubeconfig: o.kubeconfig, UserAgent: "kcp-syncer-dns"})
	if err != nil {
		return fmt.Errorf("connect to the cluster (outside a pod, give --kubeconfig): %w", err)
	}
	r := &resolver{exchange: (&forwarder{servers: o.upstreams}).exchange}
	r.names.Store(newNames(o.clusterDomain, nil))

	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	loading, loaded := context.WithTimeout(ctx, loadTimeout)
	defer loaded()
	following.Go(func() { o.followNamespaces(ctx, client, r, loaded) })
	if <-loading.Done(); ctx.Err() != nil {
		return nil //nolint:nilerr // Being stopped is no failure.
	}
	open, err := listen(ctx, o.listenAddress)
	if err != nil {
		return fmt.Errorf("--listen-address: %w", err)
	}
	klog.FromContext(ctx).Info("Serving DNS", "address", open.tcp.Addr(), "upstreams", o.upstreams, "clusterDomain", o.clusterDomain)
	return open.serve(ctx, (&handler{resolver: r}).bind(ctx))
}

// followNamespaces keeps the last mapping while the ConfigMap is missing or out of reach.
func (o *options) followNamespaces(ctx context.Context, client kube.Client, r *resolver, loaded func()) {
	failing := false
	watch.NewFeed(watch.Config{
		Client: client, Namespace: o.namespace, Selector: kube.Selector{Fields: "metadata.name=" + o.configMap},
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: configMapsResource, Kind: "ConfigMap"}),
		Changed: func(change watch.Change) {
			if change.New != nil {
				current := newNames(o.clusterDomain, kube.Field[map[string]string](change.New, "data"))
				current.loaded = true
				r.names.Store(current)
				loaded()
			}
		},
		Health: func(err error) {
			if err != nil && !failing {
				klog.FromContext(ctx).Error(err, "Cannot watch the workspace's namespaces", "configMap", klog.KRef(o.namespace, o.configMap))
			}
			failing = err != nil
		},
	}).Run(ctx)
}
