package dns

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/kube"
)

// loadTimeout is how long a new resolver waits for its namespaces. After
// that it serves without them, so that at least external names resolve.
const loadTimeout = 10 * time.Second

// run is the resolver of one workspace.
func (o *options) run(ctx context.Context) error {
	client, err := o.connect()
	if err != nil {
		return err
	}
	r := &resolver{exchange: o.newExchanger(), nodeDomains: o.nodeDomains}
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
	proxy := &apiproxy.Server{Certificate: &apiproxy.Certificate{}}
	running.Go(func() { report(proxy.Serve(ctx, listener)) })
	running.Go(func() { o.followCertificate(ctx, client, proxy.Certificate) })
	return proxy
}
