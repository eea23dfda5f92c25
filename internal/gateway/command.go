package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/bulk"
	"github.com/syncer/syncer/internal/route"
)

// shutdownGrace lets ordinary requests finish. Watches and streams are cut after it.
const shutdownGrace = 3 * time.Second

type options struct {
	kcpServer, kcpCAFile                  string
	certFile, keyFile, caFile             string
	listenAddress, healthAddress          string
	peers                                 []string
	maxStreams                            int
	frontProxyCAFile, frontProxyTokenFile string
}

// NewCommand returns `gateway`, which serves until the command's context ends.
func NewCommand() *cobra.Command {
	var o options
	command := &cobra.Command{
		Use:   "gateway --kcp-server URL --tls-cert-file FILE --tls-key-file FILE",
		Short: "Serve kubectl logs, exec and port-forward for workspaces",
		Long: "Stand in front of kcp, and answer logs, exec, port-forward, Events and pod metrics from the clusters\n" +
			"whose syncers dial in. Everything else goes to kcp. Every file is read again when it changes.",
		Args: cobra.NoArgs, SilenceUsage: true,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := o.complete(); err != nil {
				return err
			}
			return o.run(command.Context())
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.kcpServer, "kcp-server", "", "kcp's address, as https://HOST[:PORT] (required)")
	flags.StringVar(&o.kcpCAFile, "kcp-ca-file", "", "The authority of kcp's certificate (default: the system's)")
	flags.StringVar(&o.certFile, "tls-cert-file", "", "The gateway's certificate (required)")
	flags.StringVar(&o.keyFile, "tls-key-file", "", "That certificate's key (required)")
	flags.StringVar(&o.caFile, "tls-ca-file", "",
		"That certificate's authority, by which replicas know each other while it rotates (default: the system's)")
	flags.StringVar(&o.listenAddress, "listen-address", ":8443", "Where tenants, syncers and other replicas connect")
	flags.StringVar(&o.healthAddress, "health-address", ":8080", "Where to serve /healthz, /readyz and /metrics")
	flags.StringSliceVar(&o.peers, "peers", nil, "The replicas, as HOST:PORT. A name stands for all its addresses, as a headless Service's does")
	flags.IntVar(&o.maxStreams, "max-streams-per-workspace", 100, "Streams that one workspace may have open through the tunnels of one replica")
	flags.StringVar(&o.frontProxyCAFile, "front-proxy-ca-file", "",
		"The authority of the client certificate of kcp's front proxy, whose X-Remote-User is then believed")
	flags.StringVar(&o.frontProxyTokenFile, "front-proxy-token-file", "", "A token with which to impersonate the front proxy's users")
	return command
}

// complete returns every problem at once.
func (o *options) complete() error {
	var problems []error
	require := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	o.kcpServer, _, _ = strings.Cut(strings.TrimRight(strings.TrimSpace(o.kcpServer), "/"), "/clusters/")
	server, err := url.Parse(o.kcpServer)
	require(err == nil && server.Scheme == "https" && server.Host != "" && server.User == nil, "--kcp-server must be https://HOST or https://HOST:PORT")
	require(o.certFile != "" && o.keyFile != "", "--tls-cert-file and --tls-key-file are required")
	require(o.maxStreams > 0, "--max-streams-per-workspace must be at least 1")
	require((o.frontProxyCAFile == "") == (o.frontProxyTokenFile == ""), "--front-proxy-ca-file and --front-proxy-token-file need each other")
	for i, peer := range o.peers {
		o.peers[i] = strings.TrimSpace(peer)
		_, _, err := net.SplitHostPort(o.peers[i])
		require(err == nil, "--peers: %q is not HOST:PORT", peer)
	}
	return errors.Join(problems...)
}

func (o *options) run(ctx context.Context) error {
	g, err := newGateway(o)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.listenAddress)
	if err != nil {
		return fmt.Errorf("--listen-address: %w", err)
	}
	defer listener.Close()
	health, err := new(net.ListenConfig).Listen(ctx, "tcp", o.healthAddress)
	if err != nil {
		return fmt.Errorf("--health-address: %w", err)
	}
	klog.InfoS("Serving as the gateway", "address", listener.Addr(), "kcp", o.kcpServer)
	defer g.endStreams()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return serve(ctx, tls.NewListener(bulk.Listener{Listener: listener}, g.tlsConfig()), g) })
	group.Go(func() error { return serve(ctx, health, g.healthHandler()) })
	return group.Wait()
}

func serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	// Close leaves upgraded connections alone, and the end of this context does not.
	requests, cut := context.WithCancel(context.WithoutCancel(ctx))
	defer cut()
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second, ErrorLog: route.Quiet,
		BaseContext: func(net.Listener) context.Context { return requests },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(requests, shutdownGrace)
	defer cancel()
	_ = server.Shutdown(grace) // Close takes care of what outlasts it.
	return server.Close()
}

// healthHandler ignores kcp: a replica that is taken out of its Service could not even tell callers that kcp is away.
func (g *gateway) healthHandler() http.Handler {
	mux := http.NewServeMux()
	ok := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }
	mux.HandleFunc("GET /healthz", ok)
	mux.HandleFunc("GET /readyz", ok)
	mux.Handle("GET /metrics", promhttp.HandlerFor(g.metrics.registry, promhttp.HandlerOpts{}))
	return mux
}
