package tunnel

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// silence is how long kcp v0.11, which sends a keep-alive every 30 s, may say nothing.
const silence = 75 * time.Second

// kcpTunnel is the tunnel of kcp v0.11. Each connection is an HTTP/2 request whose two bodies stay open.
// On the first, kcp asks for more, and each of those carries one HTTP/1.1 exchange.
type kcpTunnel struct {
	ctx      context.Context
	cancel   context.CancelFunc
	shard    kube.Client
	path     string
	control  net.Conn
	commands *json.Decoder
}

// DialKCP is Dial for a shard of kcp v0.11 that has the feature gate KCPSyncerTunnel.
func DialKCP(ctx context.Context, shard kube.Client, target workload.Identity) (net.Listener, error) {
	t := &kcpTunnel{shard: shard, path: kube.Ref{Cluster: target.Cluster, Resource: workload.SyncTargets, Name: target.Name, Subresource: "tunnel"}.Path()}
	t.ctx, t.cancel = context.WithCancel(ctx)
	var err error
	if t.control, err = t.open(); err != nil {
		t.cancel()
		return nil, fmt.Errorf("%w (kcp needs --feature-gates=KCPSyncerTunnel=true too)", err)
	}
	t.commands = json.NewDecoder(t.control)
	return t, nil
}

func (t *kcpTunnel) Accept() (net.Conn, error) {
	for {
		var message struct{ Command string }
		_ = t.control.SetReadDeadline(time.Now().Add(silence)) // If it is closed, the read says so.
		if err := t.commands.Decode(&message); err != nil {
			return nil, fmt.Errorf("reading kcp's commands: %s", err.Error()) // Not wrapped, or a server would retry a timeout.
		}
		if message.Command == "conn-ready" {
			return t.open()
		}
	}
}

func (t *kcpTunnel) Close() error {
	t.cancel()
	return t.control.Close()
}

func (t *kcpTunnel) Addr() net.Addr { return t.control.LocalAddr() }

// open goes through a net.Pipe, which has the deadlines that an HTTP server needs.
func (t *kcpTunnel) open() (net.Conn, error) {
	ctx, cancel := context.WithCancel(t.ctx)
	ours, theirs := net.Pipe()
	context.AfterFunc(ctx, func() { theirs.Close() })
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.shard.URL+t.path, io.NopCloser(theirs))
	if err != nil {
		cancel()
		return nil, err
	}
	timeout := time.AfterFunc(dialTimeout, cancel)
	response, err := t.shard.Transport.RoundTrip(request) //nolint:bodyclose // Cancelling closes it.
	if !timeout.Stop() {
		err = fmt.Errorf("no answer in %s", dialTimeout)
	} else if err == nil && response.StatusCode != http.StatusOK {
		err = kube.ErrorOf(response)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	go func() {
		if _, err := io.Copy(theirs, response.Body); err != nil {
			// We have closed our end, perhaps with the last of an answer still on its way.
			time.Sleep(time.Second)
		}
		cancel()
	}()
	return ours, nil
}
