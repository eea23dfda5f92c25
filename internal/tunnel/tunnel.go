// Package tunnel carries requests to a syncer, over a connection that the syncer has dialled.
// The connection is an HTTP/1.1 upgrade. yamux shares it between requests, with flow control for each.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/syncer/syncer/internal/bulk"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	protocol = "kcp-syncer-tunnel/1"
	// Pattern is the gateway's route for tunnels.
	Pattern = "GET /gateway/tunnels/{cluster}/{name}"

	dialTimeout = 20 * time.Second
	// window is what a stream may send ahead of its reader. It has room for two of bulk's batches.
	window = 1 << 20
)

// settings takes how long after its Close a stream is reset, which drops what the other end has not read. Zero is never.
func settings(abandonAfter time.Duration) *yamux.Config {
	config := yamux.DefaultConfig()
	// A silent peer is noticed after both of these. Less would cut the streams of a starved node.
	config.KeepAliveInterval, config.ConnectionWriteTimeout = 10*time.Second, 25*time.Second
	config.StreamCloseTimeout = abandonAfter
	config.MaxStreamWindowSize = window
	config.LogOutput = io.Discard
	return config
}

// Dial connects a target to a gateway, which checks the client's credentials with kcp. Requests arrive at the listener.
func Dial(ctx context.Context, gateway kube.Client, target workload.Identity) (net.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var beneath net.Conn
	conn, err := kube.Upgrade(bulk.NoteConn(ctx, &beneath), gateway, "/gateway/tunnels/"+target.Cluster+"/"+target.Name, protocol)
	if err != nil {
		return nil, err
	}
	return yamux.Server(duplex{conn, bulk.Writer(beneath)}, settings(0)) // A reader may take its time over the end of a log.
}

// duplex reads and closes one way, and writes another.
type duplex struct {
	io.ReadCloser
	io.Writer
}

// Serve answers the requests of a tunnel until it breaks or ctx ends.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: route.Quiet,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()
	return fmt.Errorf("the tunnel has closed: %w", server.Serve(listener))
}

// Tunnel is the gateway's end. It sends requests to the syncer, whatever host they name.
type Tunnel struct {
	// Each of streams' requests opens a stream of its own, whose buffers go with it. A write to kcp waits for each review, so those reuse theirs.
	streams, reviews *http.Transport
	session          *yamux.Session
}

// RoundTrip implements http.RoundTripper.
func (t *Tunnel) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, route.ReviewPrefix) {
		return t.reviews.RoundTrip(r)
	}
	return t.streams.RoundTrip(r)
}

// Accept takes over the connection of a syncer's Dial.
func Accept(w http.ResponseWriter, r *http.Request) (*Tunnel, error) {
	if !strings.EqualFold(r.Header.Get("Upgrade"), protocol) {
		return nil, errors.New("the request lost its header Upgrade: what stands in front of the gateway must pass HTTP/1.1 upgrades on")
	}
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", protocol)
	w.WriteHeader(http.StatusSwitchingProtocols)
	// Nothing is buffered: the syncer sends no more until it has this answer.
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	session, err := yamux.Client(duplex{conn, bulk.Writer(conn)}, settings(10*time.Second)) // That frees a sender whose reader had stalled and then left.
	if err == nil {
		err = session.GoAway() // The syncer has no business opening streams.
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	streams := &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return session.Open() },
		DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
	}
	reviews := streams.Clone()
	streams.DisableKeepAlives, reviews.WriteBufferSize = true, 32<<10
	return &Tunnel{session: session, streams: streams, reviews: reviews}, nil
}

// Closed is closed once the tunnel is.
func (t *Tunnel) Closed() <-chan struct{} { return t.session.CloseChan() }

// Close ends the tunnel and its streams.
func (t *Tunnel) Close() { _ = t.session.Close() }
