// Package gateway stands in front of kcp, and has the clusters answer what kcp cannot: logs, exec, Events and the like.
//
// It has no rights of its own. For each request it asks kcp, as the caller, whether that is allowed (caller.go) and
// which target runs the object (locate.go). The request then goes through that target's tunnel (tunnels.go), which
// another replica may hold (peers.go).
package gateway

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/tunnel"
)

// headerPassed marks what we send to kcp, so that a front proxy which sends it back makes no loop.
const headerPassed = "X-Workload-Gateway"

type gateway struct {
	kcpServer   string
	kcp         *loaded[*kcpTransport]
	certificate *loaded[*tls.Certificate]
	// frontProxy is nil unless one is trusted.
	frontProxy     *frontProxy
	peers          *peers
	tunnels        tunnels
	streams, lists route.Slots
	maxStreams     int
	auditing       sync.WaitGroup
	metrics        metrics
	// own serves the paths below /gateway/, which syncers and other replicas use.
	own *http.ServeMux
}

func newGateway(o *options) (*gateway, error) {
	g := &gateway{kcpServer: o.kcpServer, metrics: newMetrics(), own: http.NewServeMux()}
	g.maxStreams = o.maxStreams
	var kcpErr, certificateErr, peersErr, proxyErr error
	g.kcp, kcpErr = load("--kcp-ca-file", func(ca ...[]byte) (*kcpTransport, error) {
		pool, err := authorities(ca...)
		return transportToKCP(pool), err
	}, o.kcpCAFile)
	g.certificate, certificateErr = load("--tls-cert-file and --tls-key-file", func(pair ...[]byte) (*tls.Certificate, error) {
		certificate, err := tls.X509KeyPair(pair[0], pair[1])
		return &certificate, err
	}, o.certFile, o.keyFile)
	if certificateErr == nil {
		g.peers, peersErr = newPeers(o)
	}
	if o.frontProxyCAFile != "" {
		g.frontProxy, proxyErr = newFrontProxy(o)
	}
	g.own.HandleFunc("GET "+route.GreetingPath, func(w http.ResponseWriter, _ *http.Request) { route.Write(w, route.Greeting{Gateway: true}) })
	g.own.HandleFunc(tunnel.Pattern, g.acceptTunnel)
	g.own.HandleFunc("POST "+route.AdmissionPrefix, g.review)
	g.own.HandleFunc("POST "+targetPrefix+"{key}"+route.AdmissionPrefix, g.review)
	g.own.HandleFunc(targetPrefix+"{key}", g.answerProbe)
	return g, errors.Join(kcpErr, certificateErr, peersErr, proxyErr)
}

func (g *gateway) tlsConfig() *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.certificate.get(), nil },
	}
	if g.frontProxy != nil {
		config.ClientAuth = tls.RequestClientCert
	}
	return config
}

// ServeHTTP does not give the tenants' paths to a ServeMux, which would redirect some that kcp must see as they are.
func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get(headerPassed) != "" {
		route.Fail(w, route.Refusal(http.StatusLoopDetected, metav1.StatusReasonInternalError,
			"--kcp-server leads back to the gateway: a front proxy may map only the subresources of pods and Services to it"))
		return
	}
	if err := g.frontProxy.identify(r); err != nil {
		route.Fail(w, err)
		return
	}
	path, key := r.URL.EscapedPath(), ""
	if rest, found := strings.CutPrefix(path, targetPrefix); found && strings.Contains(rest, "/") {
		key, _, _ = strings.Cut(rest, "/")
		path = rest[len(key):]
	}
	asked, err := route.Parse(path)
	switch {
	case errors.Is(err, route.ErrOther) && strings.HasPrefix(r.URL.Path, "/gateway/"):
		g.own.ServeHTTP(w, r)
	case errors.Is(err, route.ErrOther), key == "" && asked.Resource.GroupResource() == kube.CoreEvents && !readsEvents(r):
		g.passToKCP(w, r)
	case err != nil:
		route.Fail(w, err)
	case key != "" || asked.Subresource != "":
		g.stream(w, r, asked, key)
	case asked.Resource == route.PodMetrics:
		g.usage(w, r, asked)
	default:
		g.events(w, r, asked)
	}
}

func (g *gateway) passToKCP(w http.ResponseWriter, r *http.Request) {
	path, at := r.URL.EscapedPath(), addressOf(r)
	if at.resource.GroupResource() == kube.Pods && at.subresource == "resize" {
		path = strings.TrimSuffix(path, "/resize") // kcp takes new resources on the pod itself, and the syncer passes them on.
	}
	body, err := completeBody(w, r, at)
	if err != nil {
		route.Fail(w, err)
		return
	}
	hop := route.Hop{
		URL: g.kcpServer + path, Transport: roundTripper(g.askKCP), Edit: discoveryEdit(r), //nolint:bodyclose // It is a function, and no response.
		Failed: func(err error) { route.Fail(w, fmt.Errorf("the gateway cannot reach kcp: %w", err)) },
	}
	switch filter := takeFieldFilter(r, at); {
	case filter != nil:
		c := g.callerOf(r.Clone(r.Context()))
		filter.fillRows = func(table kube.Map) { c.fillRows(r.Context(), at, r.URL.Query(), table) }
		hop.Edit = filter.edit(r) //nolint:bodyclose // Likewise.
	case isStrategicPatch(r, at):
		hop.Transport = g.callerOf(r.Clone(r.Context())).merging(path, at, body, hop.Transport)
	case isStatusMergePatch(r, at):
		hop.Transport = annotatingThroughStatus(body, hop.Transport)
	case r.Method == http.MethodPut && body != nil && at.subresource != "scale":
		hop.Transport = g.callerOf(r.Clone(r.Context())).updatingAnyVersion(path, body, hop.Transport)
	case r.Method == http.MethodDelete && at.resource.Resource != "" && at.resource.GroupResource() != kube.Pods:
		c := g.callerOf(r.Clone(r.Context()))
		hop.Edit = func(answer *http.Response) error { return c.awaitDeletion(r.Context(), path, at, answer) }
	}
	hop.Forward(w, r)
}

// askKCP may change the request.
func (g *gateway) askKCP(r *http.Request) (*http.Response, error) {
	r.Header.Set(headerPassed, "true")
	response, err := g.kcp.get().RoundTrip(r)
	if err != nil && r.Context().Err() == nil {
		g.metrics.kcpFailures.Inc()
	}
	return response, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
