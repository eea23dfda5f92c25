package route

import (
	"io"
	"net"
	"time"

	"github.com/syncer/syncer/internal/bulk"
)

// upgraded is the next server's end of a WebSocket or SPDY stream. The proxy copies through WriteTo and ReadFrom.
type upgraded struct {
	io.ReadWriteCloser
	// conn carries the stream. It is nil if the transport did not name it.
	conn net.Conn
}

// Write ignores a failure. A server hangs up once it has sent a command's output, and a
// ping from the client would otherwise end the stream before a slow reader has all of that.
func (u upgraded) Write(data []byte) (int, error) {
	_, _ = u.ReadWriteCloser.Write(data)
	return len(data), nil
}

func (u upgraded) SetReadDeadline(deadline time.Time) error { return u.conn.SetReadDeadline(deadline) }

func (u upgraded) WriteTo(caller io.Writer) (int64, error) {
	if u.conn == nil {
		return io.Copy(caller, u.ReadWriteCloser)
	}
	return bulk.Copy(bulk.Writer(caller), u)
}

func (u upgraded) ReadFrom(caller io.Reader) (int64, error) {
	if conn, ok := caller.(bulk.Source); ok {
		return bulk.Copy(u, conn)
	}
	return io.Copy(struct{ io.Writer }{u}, caller)
}
