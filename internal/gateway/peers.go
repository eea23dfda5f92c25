package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

const (
	// targetPrefix, with a target's key, asks a replica whether it holds that tunnel. With a tenant's path after
	// that, it asks the replica to use it. The replica checks the caller itself, so replicas need no secret.
	targetPrefix = "/gateway/targets/"
	probeTimeout = 2 * time.Second
)

// peers are the replicas, this one perhaps among them.
type peers struct {
	names     []string
	transport *loaded[*http.Transport]
}

func newPeers(o *options) (p *peers, err error) {
	p = &peers{names: o.peers}
	p.transport, err = load("--tls-ca-file", transportToPeers, o.caFile, o.certFile, o.keyFile)
	return p, err
}

// transportToPeers trusts whoever has our certificate, or a newer or older one for the same name.
func transportToPeers(contents ...[]byte) (*http.Transport, error) {
	pool, err := authorities(contents[0])
	if err == nil && pool == nil {
		pool, err = x509.SystemCertPool()
	}
	own, pairErr := tls.X509KeyPair(contents[1], contents[2])
	if err := errors.Join(err, pairErr); err != nil {
		return nil, err
	}
	pool.AppendCertsFromPEM(contents[1])
	config := &tls.Config{RootCAs: pool}
	if len(own.Leaf.DNSNames) > 0 {
		config.ServerName = strings.Replace(own.Leaf.DNSNames[0], "*", "gateway", 1)
	} else if len(own.Leaf.IPAddresses) > 0 {
		config.ServerName = own.Leaf.IPAddresses[0].String()
	}
	// It speaks HTTP/1.1, which upgrades need.
	return &http.Transport{
		DialContext: (&net.Dialer{Timeout: probeTimeout}).DialContext, TLSClientConfig: config, TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}, nil
}

// holder returns the URL at which a replica offers a target, or "".
func (p *peers) holder(ctx context.Context, key string) string {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var probes sync.WaitGroup
	var once sync.Once
	var found string
	for _, address := range p.addresses(ctx) {
		probes.Go(func() {
			peer := kube.Client{URL: "https://" + address + targetPrefix + key, Transport: p.transport.get()}
			if _, err := kube.Read[struct{}](ctx, peer, ""); err == nil {
				once.Do(func() { found = peer.URL })
				cancel()
			}
		})
	}
	probes.Wait()
	return found
}

func (p *peers) addresses(ctx context.Context) (all []string) {
	for _, name := range p.names {
		host, port, _ := net.SplitHostPort(name)
		ips, _ := net.DefaultResolver.LookupHost(ctx, cmp.Or(host, "localhost")) // A Service without ready pods has none.
		for _, ip := range ips {
			all = append(all, net.JoinHostPort(ip, port))
		}
	}
	return all
}

func (g *gateway) answerProbe(w http.ResponseWriter, r *http.Request) {
	if g.tunnels.get(r.PathValue("key")) == nil {
		route.Fail(w, errNoTunnel)
		return
	}
	route.Write(w, struct{}{})
}

var errNoTunnel = apierrors.NewServiceUnavailable("the cluster that runs this is not connected to the gateway. If that lasts, " +
	"its operator can see why with `kubectl kcp workload doctor`, or connect it with `kubectl kcp workload sync --gateway`")

// way leads to one target.
type way struct {
	kube.Client
	key string
	// local is false if it leads through another replica, which then keeps the limit and the audit line.
	local bool
}

// wayTo returns the way to the first of these targets that is connected.
func (g *gateway) wayTo(ctx context.Context, c caller, keys ...string) (way, error) {
	for _, key := range keys {
		if way, err := g.ownWayTo(key); err == nil {
			return way, nil
		}
		if url := g.peers.holder(ctx, key); url != "" {
			return way{key: key, Client: kube.Client{URL: url, Transport: c.signing(g.peers.transport.get())}}, nil
		}
	}
	return way{}, errNoTunnel
}

func (g *gateway) ownWayTo(key string) (way, error) {
	if held := g.tunnels.get(key); held != nil {
		return way{key: key, local: true, Client: kube.Client{URL: "http://syncer", Transport: held}}, nil
	}
	return way{}, errNoTunnel
}
