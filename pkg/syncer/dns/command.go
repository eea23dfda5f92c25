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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/pkg/typed"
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
	flags.StringVar(&o.clusterDomain, "cluster-domain", "", "The cluster's own domain (default: the one in --resolv-conf, else cluster.local)")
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

func (o *options) client() (dynamic.Interface, error) {
	config, err := rest.InClusterConfig()
	if o.kubeconfig != "" {
		config, err = clientcmd.BuildConfigFromFlags("", o.kubeconfig)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster (outside a pod, give --kubeconfig): %w", err)
	}
	return dynamic.NewForConfig(config)
}

func (o *options) run(ctx context.Context) error {
	client, err := o.client()
	if err != nil {
		return err
	}
	r := &resolver{exchange: (&forwarder{servers: o.upstreams}).exchange}
	r.names.Store(newNames(o.clusterDomain, nil))

	ctx, cancel := context.WithCancel(ctx)
	var watch sync.WaitGroup
	defer watch.Wait()
	defer cancel()
	loading, loaded := context.WithTimeout(ctx, loadTimeout)
	defer loaded()
	watch.Go(func() { o.followNamespaces(ctx, client, r, loaded) })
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
func (o *options) followNamespaces(ctx context.Context, client dynamic.Interface, r *resolver, loaded func()) {
	var configMaps *typed.Cache[corev1.ConfigMap]
	failing := false
	configMaps = typed.NewCache(typed.CacheConfig[corev1.ConfigMap]{
		Resource: client.Resource(configMapsResource).Namespace(o.namespace),
		Name:     o.configMap,
		OnChange: func(_, after *corev1.ConfigMap) {
			if after != nil {
				current := newNames(o.clusterDomain, after.Data)
				current.loaded = true
				r.names.Store(current)
				loaded()
			}
		},
		OnHealth: func() {
			err := configMaps.Err()
			if err != nil && !failing && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Cannot watch the workspace's namespaces", "configMap", klog.KRef(o.namespace, o.configMap))
			}
			failing = err != nil
		},
	})
	configMaps.Run(ctx)
}
