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
	"sync"
	"time"

	miekg "github.com/miekg/dns"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/kube"
)

const (
	resolverPort = 5353
	apiPort      = 8443
	// loadTimeout is how long a new resolver waits for its namespaces. After
	// that it serves without them, so that at least external names resolve.
	loadTimeout = 10 * time.Second
)

// options are the settings of `dns start`.
type options struct {
	configMap, namespace      string
	listenAddress, apiAddress string
	kubeconfig                string
	resolvConf                string
	upstreams                 []string
	clusterDomain             string
	nodeDomains               []string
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
	flags.StringVar(&o.apiAddress, "api-listen-address", ":"+strconv.Itoa(apiPort), "Where to serve kubernetes.default.svc; empty for nowhere")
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
	// The kubelet writes NAMESPACE.svc.DOMAIN, svc.DOMAIN and DOMAIN, and then the node's own.
	if i := slices.IndexFunc(config.Search, func(search string) bool { return strings.HasPrefix(search, "svc.") }); i >= 0 {
		o.clusterDomain = cmp.Or(o.clusterDomain, strings.TrimPrefix(config.Search[i], "svc."))
		o.nodeDomains = config.Search[min(i+2, len(config.Search)):]
	}
	return nil
}

func (o *options) run(ctx context.Context) error {
	client, err := kube.Connect(kube.ConnectionConfig{Kubeconfig: o.kubeconfig, UserAgent: "kcp-syncer-dns"})
	if err != nil {
		return fmt.Errorf("connect to the cluster (outside a pod, give --kubeconfig): %w", err)
	}
	r := &resolver{exchange: (&forwarder{servers: o.upstreams}).exchange, nodeDomains: o.nodeDomains}
	r.names.Store(newNames(o.clusterDomain, nil))

	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	loading, loaded := context.WithTimeout(ctx, loadTimeout)
	defer loaded()
	proxy := o.startAPIProxy(ctx, client, &following)
	following.Go(func() {
		o.follow(ctx, client, kube.ConfigMaps, o.configMap, func(configMap *kube.Object) error {
			defer loaded()
			return o.configure(configMap, r, proxy)
		})
	})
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

// startAPIProxy returns nil if there is none. Names must resolve even so.
func (o *options) startAPIProxy(ctx context.Context, client kube.Client, running *sync.WaitGroup) *apiproxy.Server {
	if o.apiAddress == "" {
		return nil
	}
	report := func(err error) {
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot serve kubernetes.default.svc; check --api-listen-address")
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.apiAddress)
	if report(err); err != nil {
		return nil
	}
	proxy := &apiproxy.Server{}
	running.Go(func() { report(proxy.Serve(ctx, listener)) })
	running.Go(func() {
		o.follow(ctx, client, kube.Secrets, apiproxy.SecretName, func(secret *kube.Object) error {
			return proxy.SetCertificate(kube.Field[map[string][]byte](secret, "data"))
		})
	})
	return proxy
}
