package apiproxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/kube"
)

// Destination is the workspace to which a Server passes requests.
type Destination struct {
	kube.Trust
	Workspace string `json:"workspace"`
}

// These keep one workspace from using up a resolver's memory and sockets.
const maxConnections, maxRequests = 1000, 2000

// Certificate is what the proxies of all workspaces present.
type Certificate struct {
	current atomic.Pointer[tls.Certificate]
}

// Set takes the data of the Secret that a Keeper has made.
func (c *Certificate) Set(data map[string][]byte) error {
	certificate, err := certificateOf(data)
	if err == nil {
		c.current.Store(&certificate)
	}
	return err
}

// Server is the proxy of one workspace. It has no credentials: kcp judges each request by the pod's own.
type Server struct {
	Certificate *Certificate

	proxy       atomic.Pointer[httputil.ReverseProxy]
	destination Destination
	requests    atomic.Int32
}

// SetDestination must not be called concurrently.
func (s *Server) SetDestination(to Destination) error {
	if to == s.destination {
		return nil
	}
	server, err := url.Parse(strings.TrimSuffix(to.Server, "/") + "/")
	if err != nil {
		return err
	}
	// Only HTTP/1.1 can carry a connection that is upgraded.
	transport, err := rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{
		ServerName: to.ServerName, CAData: []byte(to.CA), NextProtos: []string{"http/1.1"},
	}})
	if err != nil {
		return err
	}
	s.destination = to
	s.proxy.Store(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: silent,
		Rewrite: func(r *httputil.ProxyRequest) {
			if path := r.In.URL.Path; strings.HasPrefix(path, "/clusters/") || strings.HasPrefix(path, "/services/") {
				r.SetURL(server)
			} else {
				r.SetURL(server.JoinPath("clusters", to.Workspace))
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, "cannot reach kcp: "+err.Error(), http.StatusBadGateway)
		},
	})
	return nil
}

func (s *Server) pass(w http.ResponseWriter, r *http.Request) {
	defer s.requests.Add(-1)
	if s.requests.Add(1) > maxRequests {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "this workspace has too many requests open through kubernetes.default.svc; use $KUBERNETES_SERVICE_HOST", http.StatusTooManyRequests)
		return
	}
	s.proxy.Load().ServeHTTP(w, r)
}

// silent keeps a tenant's broken connections out of the log.
var silent = log.New(io.Discard, "", 0)

// Serve answers until ctx ends, and closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 90 * time.Second, ErrorLog: silent,
		Handler: http.HandlerFunc(s.pass),
		TLSConfig: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if certificate := s.Certificate.current.Load(); certificate != nil && s.proxy.Load() != nil {
				return certificate, nil
			}
			return nil, errors.New("the syncer has yet to set this proxy up")
		}},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(netutil.LimitListener(listener, maxConnections), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
