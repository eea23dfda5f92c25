package route

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"

	"github.com/syncer/syncer/internal/bulk"
)

// Hop is the next server on a request's way.
type Hop struct {
	// URL has the escaped path, and no query.
	URL       string
	Transport http.RoundTripper
	// Edit, if set, may change the answer or replace it by an error.
	Edit func(*http.Response) error
	// Failed answers the caller when the server did not.
	Failed func(error)
}

// Forward passes a request on and streams the answer back, WebSocket and SPDY included.
// It holds one buffer for each direction, so a reader that stalls slows its own sender and nothing else.
func (h Hop) Forward(w http.ResponseWriter, r *http.Request) {
	to, err := url.Parse(h.URL)
	if err != nil {
		h.Failed(err)
		return
	}
	to.RawQuery = r.URL.RawQuery
	var next net.Conn
	if r.Header.Get("Upgrade") != "" {
		r = r.WithContext(bulk.NoteConn(r.Context(), &next))
	}
	proxy := httputil.ReverseProxy{
		Rewrite:        func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = to, "" },
		Transport:      h.Transport,
		ModifyResponse: func(answer *http.Response) error { return h.edit(answer, next) },
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { h.Failed(err) },
		ErrorLog:       Quiet,
		BufferPool:     buffers{},
	}
	proxy.ServeHTTP(w, r)
}

func (h Hop) edit(answer *http.Response, conn net.Conn) error {
	if body, ok := answer.Body.(io.ReadWriteCloser); ok {
		answer.Body = upgraded{body, conn}
	}
	if h.Edit == nil {
		return nil
	}
	return h.Edit(answer)
}

// Quiet is the log for broken connections, which are how streams usually end.
var Quiet = log.New(io.Discard, "", 0)

const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

type buffers struct{}

func (buffers) Get() []byte       { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(buffer []byte) { bufferPool.Put((*[bufferSize]byte)(buffer)) }
