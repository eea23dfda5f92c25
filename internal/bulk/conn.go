package bulk

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http/httptrace"
	"sync"
	"time"
)

// collector lies beneath TLS, which makes a system call for each record. It lets a Writer send many records at once.
type collector struct {
	net.Conn

	mu sync.Mutex
	// held is nil unless records are being collected.
	held []byte
}

func (c *collector) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return c.Conn.Write(data)
	}
	c.held = append(c.held, data...)
	return len(data), nil
}

func (c *collector) hold(in []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = in
}

func (c *collector) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.Conn.Write(c.held)
	c.held = nil
	return err
}

// Listener accepts connections that suit a Writer.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) { return collecting(l.Listener.Accept()) }

// Dial makes a connection that suits a Writer.
func Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return collecting((&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address))
}

func collecting(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &collector{Conn: conn}, nil
}

// NoteConn has an HTTP request with the returned context store its connection, which the answer to an upgrade hides.
func NoteConn(ctx context.Context, conn *net.Conn) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { *conn = got.Conn }})
}

// Writer makes one system call for each write to a TLS connection from Listener or Dial, and leaves any other as it is.
// It is for one goroutine at a time.
func Writer(conn io.Writer) io.Writer {
	if secure, ok := conn.(*tls.Conn); ok {
		if beneath, ok := secure.NetConn().(*collector); ok {
			return writer{secure, beneath}
		}
	}
	return conn
}

type writer struct {
	secure  *tls.Conn
	beneath *collector
}

func (w writer) Write(data []byte) (n int, err error) {
	together := func(records []byte) {
		w.beneath.hold(records[:0])
		n, err = w.secure.Write(data)
		if sendErr := w.beneath.release(); sendErr != nil {
			n, err = 0, sendErr
		}
	}
	if len(data) > pieceSize && lend(together) {
		return n, err
	}
	return w.secure.Write(data)
}
