package proxy

import (
	"net"
	"sync"
	"sync/atomic"
)

// Refuse closes the port and every open connection, until Accept.
func (p *Proxy) Refuse() {
	var closing *listener
	p.locked(func() { closing, p.listener = p.listener, nil })
	if closing != nil {
		closing.shutDown()
	}
}

// Accept opens the port again after Refuse.
func (p *Proxy) Accept() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return nil
	}
	socket, err := net.Listen("tcp", p.address)
	if err != nil {
		return err
	}
	p.listener = &listener{Listener: socket, conns: map[*conn]bool{}}
	go func(l net.Listener) { _ = p.server.ServeTLS(l, "", "") }(p.listener) // It ends when the listener closes.
	return nil
}

// HalfOpen makes the open connections swallow everything, in both directions,
// without closing, as when a NAT forgets them. New connections work.
func (p *Proxy) HalfOpen() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.listener.each(func(c *conn) { c.dead.Store(true) })
	}
}

// listener keeps track of the connections that it accepted.
type listener struct {
	net.Listener

	mu     sync.Mutex
	conns  map[*conn]bool
	closed bool
}

func (l *listener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		_ = socket.Close()
		return nil, net.ErrClosed
	}
	c := &conn{Conn: socket, listener: l}
	l.conns[c] = true
	return c, nil
}

func (l *listener) shutDown() {
	_ = l.Close()
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.each(func(c *conn) { _ = c.Conn.Close() })
}

func (l *listener) each(f func(*conn)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns {
		f(c)
	}
}

type conn struct {
	net.Conn
	listener *listener
	dead     atomic.Bool
}

func (c *conn) Read(b []byte) (int, error) {
	for {
		n, err := c.Conn.Read(b)
		if !c.dead.Load() {
			return n, err
		}
		if err != nil {
			return 0, err
		}
	}
}

func (c *conn) Write(b []byte) (int, error) {
	if c.dead.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}
