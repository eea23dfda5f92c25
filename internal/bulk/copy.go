// Package bulk moves much data between connections in few system calls.
//
// A forwarded port arrives in pieces of a few KiB, and passing each on by itself costs more than encrypting it.
package bulk

import (
	"errors"
	"io"
	"net"
	"time"
)

const (
	// pieceSize is the most that is read at once from a quiet stream. It is also the size of a TLS record.
	pieceSize = 16 << 10
	// batchSize is the most that is gathered for one write.
	batchSize = 512 << 10
	// gatherTime is the longest that anything waits for what follows it.
	gatherTime = 4 * time.Millisecond
	// busySize is what a stream must carry within gatherTime before anything waits. Keystrokes and short answers never do.
	busySize = 128 << 10
)

// Source is a connection that can be read with a deadline.
type Source interface {
	io.Reader
	SetReadDeadline(deadline time.Time) error
}

// Copy is like io.Copy, but gathers the pieces of a busy stream.
func Copy(to io.Writer, from Source) (copied int64, err error) {
	piece := make([]byte, pieceSize)
	since, before := time.Now(), copied
	for err == nil {
		if now := time.Now(); now.Sub(since) > gatherTime {
			since, before = now, copied
		}
		var n int
		if copied-before >= busySize && lend(func(batch []byte) { n, err = copyBatch(to, from, batch[:batchSize]) }) {
			since, before = time.Now(), copied // This batch alone says whether the stream is still busy.
		} else {
			n, err = from.Read(piece)
			err = send(to, piece[:n], err)
		}
		copied += int64(n)
	}
	if errors.Is(err, io.EOF) {
		return copied, nil
	}
	return copied, err
}

// copyBatch reads until a batch is full or the time is up, and writes that at once.
func copyBatch(to io.Writer, from Source, batch []byte) (n int, err error) {
	_ = from.SetReadDeadline(time.Now().Add(gatherTime)) // It fails only on a closed connection, and so does the read.
	n, err = io.ReadFull(from, batch)
	_ = from.SetReadDeadline(time.Time{})
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil // If the stream has ended, the next read says how.
	}
	return n, send(to, batch[:n], err)
}

// send passes on what was read, also if that came with an error.
func send(to io.Writer, data []byte, readErr error) error {
	if len(data) > 0 {
		if _, err := to.Write(data); err != nil {
			return err
		}
	}
	return readErr
}
