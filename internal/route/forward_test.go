package route

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/fakeapi"
)

// finished is a server that has sent everything and hung up. Its last words arrive only after a write to it has failed.
type finished struct {
	io.Reader
	written, closed chan struct{}
	closeOnce       sync.Once
}

func (f *finished) Write([]byte) (int, error) {
	close(f.written)
	return 0, io.ErrClosedPipe
}

func (f *finished) Read(data []byte) (int, error) {
	<-f.written
	select {
	case <-f.closed:
		return 0, io.ErrClosedPipe
	case <-time.After(100 * time.Millisecond):
		return f.Reader.Read(data)
	}
}

func (f *finished) Close() error {
	f.closeOnce.Do(func() { close(f.closed) })
	return nil
}

func TestPingToAFinishedServerCutsNothingShort(t *testing.T) {
	hop := Hop{URL: "http://server", Failed: func(err error) { t.Error(err) }, Transport: fakeapi.Transport(func(r *http.Request) (*http.Response, error) {
		body := &finished{Reader: strings.NewReader("the end"), written: make(chan struct{}), closed: make(chan struct{})}
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, ProtoMajor: 1, ProtoMinor: 1, Header: r.Header, Body: body}, nil
	})}
	proxy := httptest.NewServer(http.HandlerFunc(hop.Forward))
	defer proxy.Close()
	conn, err := kube.Upgrade(t.Context(), kube.Client{URL: proxy.URL, Transport: proxy.Client().Transport}, "/", "any")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "ping"); err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(conn); string(got) != "the end" {
		t.Errorf("got %q and %v", got, err)
	}
}
