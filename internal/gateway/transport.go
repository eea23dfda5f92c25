package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// plainConnections bounds those to kcp that carry one request at a time.
const plainConnections = 32

// kcpTransport sends short reads over HTTP/1.1, which costs both ends less. The rest, and
// a read that finds all those connections busy, share the connections of HTTP/2.
type kcpTransport struct {
	plain, shared *http.Transport
	busy          chan struct{}
}

// transportToKCP has no certificate, so that kcp sees the caller's credentials and no others.
func transportToKCP(authorities *x509.CertPool) *kcpTransport {
	newTransport := func(http2 bool) *http.Transport {
		return &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig: &tls.Config{RootCAs: authorities}, TLSHandshakeTimeout: 10 * time.Second, ForceAttemptHTTP2: http2,
			DisableCompression: true, MaxIdleConnsPerHost: plainConnections, IdleConnTimeout: time.Minute,
		}
	}
	t := &kcpTransport{plain: newTransport(false), shared: newTransport(true), busy: make(chan struct{}, plainConnections)}
	// HTTP/1.1 has no ping that would find a dead connection. kcp gives up on a read after a minute.
	t.plain.ResponseHeaderTimeout = 65 * time.Second
	t.shared.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, SendPingTimeout: 30 * time.Second}
	return t
}

func (t *kcpTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	// Only a read is sent again by itself when kcp turns out to have closed an idle connection.
	if r.Method != http.MethodGet || r.URL.Query().Has("watch") || r.Header.Get("Upgrade") != "" {
		return t.shared.RoundTrip(r)
	}
	select {
	case t.busy <- struct{}{}:
	default:
		return t.shared.RoundTrip(r)
	}
	release := sync.OnceFunc(func() { <-t.busy })
	response, err := t.plain.RoundTrip(r)
	if err != nil {
		release()
		return nil, err
	}
	response.Body = releasing{response.Body, release}
	return response, nil
}

type releasing struct {
	io.ReadCloser
	release func()
}

func (r releasing) Close() error {
	defer r.release()
	return r.ReadCloser.Close()
}
