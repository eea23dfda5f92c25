package proxy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"

	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
)

// Config describes a Proxy.
type Config struct {
	// Backend is the server's URL, without a path, and BackendCA what to trust it by.
	Backend   string
	BackendCA []byte
	// Authority signs the proxy's certificate. Proxies that share one are
	// reached with the same kubeconfig. By default the proxy makes its own.
	Authority *pki.Authority
	// HTTP1 turns HTTP/2 off.
	HTTP1 bool
}

// Proxy is a running proxy. It is safe for concurrent use.
type Proxy struct {
	address   string
	backend   *url.URL
	transport *http.Transport
	server    *http.Server

	mu          sync.Mutex
	authority   *pki.Authority
	certificate *tls.Certificate
	listener    *listener // nil while connections are refused
	requests    []*Request
	rules       []*Fault
	watches     map[*stream]bool
	holds       []*Hold
	advertised  map[string]string
	// mounted are the further backends, by name.
	mounted map[string]*url.URL
}

// Start starts a proxy on a free loopback port.
func Start(config Config) (*Proxy, error) {
	backend, err := url.Parse(config.Backend)
	if err != nil {
		return nil, fmt.Errorf("backend: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(config.BackendCA) {
		return nil, errors.New("BackendCA holds no certificate")
	}
	ports, err := process.FreePorts(1)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		address: "127.0.0.1:" + ports[0], backend: backend, watches: map[*stream]bool{}, mounted: map[string]*url.URL{},
		transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DisableCompression: true},
	}
	p.advertised = map[string]string{config.Backend: p.URL()}
	p.server = p.newServer(config.HTTP1)
	if config.Authority == nil {
		if config.Authority, err = pki.NewAuthority(); err != nil {
			return nil, err
		}
	}
	if err := p.SetAuthority(config.Authority); err != nil {
		return nil, err
	}
	return p, p.Accept()
}

func (p *Proxy) newServer(http1 bool) *http.Server {
	protocols := &http.Protocols{}
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(!http1)
	return &http.Server{
		Handler:   http.HandlerFunc(p.serve),
		Protocols: protocols,
		ErrorLog:  log.New(io.Discard, "", 0), // Broken connections are the point.
		TLSConfig: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.certificate, nil
		}},
	}
}

// URL returns the address that clients use.
func (p *Proxy) URL() string { return "https://" + p.address }

// CA returns the certificate by which clients trust the proxy.
func (p *Proxy) CA() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.authority.PEM
}

// SetAuthority shows new connections a certificate signed by this authority.
func (p *Proxy) SetAuthority(authority *pki.Authority) error {
	pair, err := authority.Server()
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(pair.Certificate, pair.Key)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.authority, p.certificate = authority, &certificate
	return nil
}

// Close stops the proxy for good.
func (p *Proxy) Close() {
	p.Refuse()
	_ = p.server.Close() // Refuse has closed what could fail here.
	p.transport.CloseIdleConnections()
}

// Requests returns the matching requests so far, oldest first.
func (p *Proxy) Requests(match Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Request
	for _, r := range p.requests {
		if match.matches(*r) {
			found = append(found, *r)
		}
	}
	return found
}

// Forget drops the record, which would otherwise grow throughout a long run.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	if name := path.Base(r.URL.Path); name == "tunnel" || name == "log" {
		p.relayStream(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		abort()
	}
	backend := p.route(r.URL)
	request := parseRequest(r, body)
	record := request
	p.locked(func() { p.requests = append(p.requests, &record) })
	defer p.locked(func() { record.Open = false })

	next := func() *http.Response { return p.forward(r, request, backend) }
	for _, action := range p.actionsFor(request) {
		inner := next
		next = func() *http.Response { return action(r.Context(), request, inner) }
	}
	response := next()
	if response == nil {
		abort()
	}
	defer response.Body.Close()
	p.locked(func() { record.Status = response.StatusCode })
	p.reply(w, r, request, response)
}

// relayStream records a request whose bodies may never end. No rule applies to it.
func (p *Proxy) relayStream(w http.ResponseWriter, r *http.Request) {
	backend, record := p.route(r.URL), parseRequest(r, nil)
	p.locked(func() { p.requests = append(p.requests, &record) })
	defer p.locked(func() { record.Open = false })
	relay := httputil.ReverseProxy{
		Rewrite:   func(out *httputil.ProxyRequest) { out.SetURL(backend); out.Out.Body = r.Body },
		Transport: p.transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	}
	relay.ServeHTTP(w, r)
}

// forward returns the backend's answer, or nil if there is none.
func (p *Proxy) forward(r *http.Request, request Request, backend *url.URL) *http.Response {
	out := r.Clone(r.Context())
	out.RequestURI, out.Host = "", ""
	out.URL.Scheme, out.URL.Host = backend.Scheme, backend.Host
	out.Header.Del("Accept-Encoding") // Rules read the bodies.
	body := p.restoreURLs(request, request.Body)
	out.Body, out.ContentLength = http.NoBody, int64(len(body))
	if len(body) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		out.Body, _ = out.GetBody()
	}
	response, err := p.transport.RoundTrip(out)
	if err != nil {
		return nil
	}
	return response
}

func (p *Proxy) reply(w http.ResponseWriter, r *http.Request, request Request, response *http.Response) {
	for name, values := range response.Header {
		w.Header()[name] = values
	}
	if request.Verb == "watch" && response.StatusCode == http.StatusOK {
		p.relayWatch(r.Context(), w, request, response)
		return
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		abort()
	}
	body = p.rewriteURLs(request, body)
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.WriteHeader(response.StatusCode)
	_, _ = w.Write(body) // The client may have gone.
	_ = http.NewResponseController(w).Flush()
}

// abort ends the exchange without an answer, as a network fault would.
func abort() { panic(http.ErrAbortHandler) }

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}
