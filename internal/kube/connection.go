package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/bulk"
)

// reloadInterval bounds how often the credential files are read.
const reloadInterval = time.Second

// ConnectionConfig says where a server's address and credentials come from.
type ConnectionConfig struct {
	// Kubeconfig is a file, or empty for the pod's own ServiceAccount.
	Kubeconfig string
	Context    string
	UserAgent  string
	// HTTP1 gives each request a connection of its own, which it may upgrade to another protocol.
	HTTP1 bool
	// Observe, if set, is told of each request; code is 0 when no answer came.
	Observe func(method string, code int)
}

// connection is a transport that follows its kubeconfig and the token,
// certificate and CA files that it names, so credentials rotate in place.
type connection struct {
	config ConnectionConfig
	// origin is the server as first loaded. Requests to it go to the current server.
	origin *url.URL
	// refused has the files read again at once: a token is often replaced just before the old one ends.
	refused atomic.Bool
	// root is the authority that last vouched for the server.
	root atomic.Pointer[x509.Certificate]

	mu      sync.Mutex
	current credentials
	checked time.Time
	broken  bool
}

type credentials struct {
	server *url.URL
	trust  Trust
	// transport reaches the server, and shards any other host.
	transport, shards http.RoundTripper
	files             []string
	digest            [sha256.Size]byte
}

// Connect returns a client for the kubeconfig's server. It sends nothing.
func Connect(config ConnectionConfig) (Client, error) {
	current, err := load(config)
	if err != nil {
		return Client{}, err
	}
	transport := &connection{config: config, origin: current.server, current: current, checked: time.Now()}
	return Client{Transport: transport, Origin: transport}.At(current.server.String()), nil
}

// FromREST returns a client for a client-go configuration, as callers of the exported packages have. Its credentials are not reloaded.
func FromREST(config *rest.Config) (Client, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return Client{}, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return Client{}, err
	}
	limiter := config.RateLimiter
	if limiter == nil && config.QPS > 0 {
		limiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(config.Burst, rest.DefaultBurst))
	}
	return Client{Transport: transport, Limiter: limiter}.At(server.String()), nil
}

// OrREST returns c or, if c is unset, the client for config.
func (c Client) OrREST(config *rest.Config) (Client, error) {
	switch {
	case c.Transport != nil:
		return c, nil
	case config == nil:
		return c, errors.New("no server is configured")
	}
	return FromREST(config)
}

// RoundTrip sends a request with the current credentials.
func (c *connection) RoundTrip(req *http.Request) (*http.Response, error) {
	current := c.credentials()
	req = moved(req, c.origin, current.server)
	transport, toServer := current.shards, req.URL.Host == current.server.Host
	if toServer {
		transport = current.transport
	}
	resp, err := transport.RoundTrip(req)
	code := 0
	if err == nil {
		code = resp.StatusCode
		if code != http.StatusSwitchingProtocols { // That body can be written to as well.
			resp.Body = &watchedBody{ReadCloser: resp.Body, transport: transport}
		}
		if toServer && resp.TLS != nil && len(resp.TLS.VerifiedChains) > 0 {
			chain := resp.TLS.VerifiedChains[0]
			c.root.Store(chain[len(chain)-1])
		}
	}
	if code == http.StatusUnauthorized {
		c.refused.Store(true)
	}
	dropIdleAfterTimeout(transport, err)
	if c.config.Observe != nil {
		c.config.Observe(req.Method, code)
	}
	return resp, err
}

// Trust follows the kubeconfig as it changes.
func (c *connection) Trust() Trust {
	trust := c.credentials().trust
	if root := c.root.Load(); trust.CA == "" && root != nil {
		trust.CA = string(EncodeCertificate(root.Raw))
	}
	return trust
}

// moved readdresses a request that is for a server's old address.
func moved(req *http.Request, from, to *url.URL) *http.Request {
	path, below := strings.CutPrefix(req.URL.EscapedPath(), strings.TrimRight(from.EscapedPath(), "/"))
	if *from == *to || req.URL.Host != from.Host || !below {
		return req
	}
	address, err := url.Parse(strings.TrimRight(to.String(), "/") + path)
	if err != nil {
		return req
	}
	address.RawQuery = req.URL.RawQuery
	req = req.Clone(req.Context())
	req.URL, req.Host = address, ""
	return req
}

// dropIdleAfterTimeout assumes that when one connection has gone silent the
// pooled ones have too. HTTP/1.1 has no ping that would find out.
func dropIdleAfterTimeout(transport http.RoundTripper, err error) {
	if errors.Is(err, context.DeadlineExceeded) {
		utilnet.CloseIdleConnectionsFor(transport)
	}
}

type watchedBody struct {
	io.ReadCloser
	transport http.RoundTripper
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	dropIdleAfterTimeout(b.transport, err)
	return n, err
}

func (c *connection) credentials() credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.refused.Swap(false) && time.Since(c.checked) < reloadInterval {
		return c.current
	}
	c.checked = time.Now()
	if digestFiles(c.current.files) == c.current.digest {
		return c.current
	}
	next, err := load(c.config)
	switch {
	case err == nil:
		klog.Background().Info("Reloaded credentials", "server", next.server.Redacted())
		utilnet.CloseIdleConnectionsFor(c.current.transport)
		utilnet.CloseIdleConnectionsFor(c.current.shards)
		c.current = next
	case !c.broken:
		klog.Background().Error(err, "Keeping the old credentials, because the new ones cannot be loaded")
	}
	c.broken = err != nil
	return c.current
}

func load(config ConnectionConfig) (credentials, error) {
	// Read before loading, so that a change in between is seen as one more change.
	kubeconfig, _ := os.ReadFile(config.Kubeconfig)
	restConfig, shardCA, err := loadRESTConfig(config)
	if err != nil {
		return credentials{}, err
	}
	files := []string{config.Kubeconfig, restConfig.BearerTokenFile, restConfig.CAFile, restConfig.CertFile, restConfig.KeyFile}
	digest := digestWith(kubeconfig, files[1:])
	// With the data inline, client-go's transport cache cannot serve an old CA.
	if err := rest.LoadTLSFiles(restConfig); err != nil {
		return credentials{}, err
	}
	restConfig.CAFile, restConfig.CertFile, restConfig.KeyFile = "", "", ""
	restConfig.UserAgent = config.UserAgent
	if config.HTTP1 {
		restConfig.NextProtos, restConfig.DisableCompression = []string{"http/1.1"}, true
		restConfig.Dial = bulk.Dial
	}
	server, _, err := rest.DefaultServerUrlFor(restConfig)
	if err != nil {
		return credentials{}, err
	}
	// kcp's own tools write kubeconfigs that point into a workspace.
	if base, _, found := strings.Cut(server.Path, "/clusters/"); found && !strings.HasSuffix(base, "/k8s") {
		server.Path = base
	}
	trust := Trust{Server: server.String(), ServerName: restConfig.ServerName, CA: string(JoinCAs(nil, restConfig.CAData))}
	transport, shards, err := transportsFor(restConfig, shardCA)
	return credentials{server: server, trust: trust, transport: transport, shards: shards, files: files, digest: digest}, err
}

func transportsFor(config *rest.Config, shardCA []byte) (server, shards http.RoundTripper, err error) {
	if server, err = rest.TransportFor(config); err != nil || len(shardCA) == 0 {
		return server, server, err
	}
	if config, err = ForShards(config, shardCA); err != nil {
		return nil, nil, fmt.Errorf("cluster %s of the kubeconfig: %w", ShardsCluster, err)
	}
	shards, err = rest.TransportFor(config)
	return server, shards, err
}

func digestFiles(files []string) [sha256.Size]byte {
	first, _ := os.ReadFile(files[0])
	return digestWith(first, files[1:])
}

// digestWith counts an unreadable file as empty, which is a change like any other.
func digestWith(first []byte, files []string) [sha256.Size]byte {
	all := append([]byte{}, first...)
	for _, file := range files {
		data, _ := os.ReadFile(file)
		all = append(append(all, 0), data...)
	}
	return sha256.Sum256(all)
}
