package tunnel

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// withFakeClock first empties yamux's pool of timers, which belong to an earlier test's clock. That takes two collections.
func withFakeClock(t *testing.T, test func(*testing.T)) {
	runtime.GC()
	runtime.GC()
	synctest.Test(t, test)
}

// oneConnection is a listener for a net.Pipe, with which the clock can be a fake.
type oneConnection struct {
	net.Listener
	conns chan net.Conn
}

func (l oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (oneConnection) Close() error { return nil }

// connect returns the gateway's way to a syncer that serves with handler.
func connect(t *testing.T, handler http.HandlerFunc) kube.Client {
	ours, theirs := net.Pipe()
	syncer, _ := connectOver(t, ours, theirs, handler)
	return syncer
}

// connectOver also returns a channel that is closed once the syncer's end is.
func connectOver(t *testing.T, ours, theirs net.Conn, handler http.HandlerFunc) (kube.Client, <-chan struct{}) {
	gateway, accepted := oneConnection{conns: make(chan net.Conn, 1)}, make(chan *Tunnel, 1)
	gateway.conns <- theirs
	close(gateway.conns)
	_ = http.Serve(gateway, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tunnel, err := Accept(w, r)
		if accepted <- tunnel; err != nil {
			t.Error(err)
		}
	}))
	dial := func(context.Context, string, string) (net.Conn, error) { return ours, nil }
	listener, err := Dial(t.Context(), kube.Client{URL: "http://gateway", Transport: &http.Transport{DialContext: dial}}, workload.Identity{Cluster: "a", Name: "b"})
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = Serve(t.Context(), listener, handler)
	}()
	tunnel := <-accepted
	t.Cleanup(func() {
		tunnel.Close()
		time.Sleep(time.Minute)
	})
	return kube.Client{URL: "http://syncer", Transport: tunnel}, ended
}

func TestStalledReaderHoldsLittleAndBlocksNobody(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		var sent atomic.Int64
		var ended atomic.Bool
		syncer := connect(t, func(w http.ResponseWriter, r *http.Request) {
			for block := make([]byte, 4096); r.URL.Path == "/endless"; sent.Add(int64(len(block))) {
				if _, err := w.Write(block); err != nil {
					ended.Store(true)
					return
				}
			}
			_, _ = w.Write(make([]byte, 4<<20))
		})
		stalled, err := kube.Open(t.Context(), syncer, "/endless", nil)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if sent.Load() > window || ended.Load() {
			t.Errorf("the sender has sent %d bytes, and ended: %t", sent.Load(), ended.Load())
		}

		other, err := kube.Open(t.Context(), syncer, "/large", nil)
		if err != nil {
			t.Fatal(err)
		}
		if n, err := io.Copy(io.Discard, other); n != 4<<20 || err != nil {
			t.Errorf("another stream gave %d bytes and %v", n, err)
		}
		stalled.Close()
		if time.Sleep(15 * time.Second); !ended.Load() {
			t.Error("the sender goes on waiting for a reader that has left")
		}
	})
}

func TestSlowReaderGetsTheEndOfItsStream(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		const size = 200 << 10
		body, err := kube.Open(t.Context(), connect(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, size)) }), "/", nil)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if n, err := io.Copy(io.Discard, body); n != size || err != nil {
			t.Errorf("it got %d bytes and %v", n, err)
		}
	})
}

// lossy drops what is written to it once the line is cut, as a network does.
type lossy struct {
	net.Conn
	cut *atomic.Bool
}

func (l lossy) Write(data []byte) (int, error) {
	if l.cut.Load() {
		return len(data), nil
	}
	return l.Conn.Write(data)
}

func (l lossy) Close() error { return l.SetDeadline(time.Now()) }

func TestBothEndsNoticeASilentCut(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		var cut atomic.Bool
		ours, theirs := net.Pipe()
		syncer, ended := connectOver(t, lossy{ours, &cut}, lossy{theirs, &cut}, nil)
		time.Sleep(time.Hour + time.Second)
		cut.Store(true)
		began := time.Now()
		<-ended
		<-syncer.Transport.(*Tunnel).Closed()
		if took := time.Since(began); took == 0 || took > 35*time.Second {
			t.Errorf("it took %s", took)
		}
	})
}
