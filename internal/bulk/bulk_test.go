package bulk

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// counter notes what is written, and in how many writes.
type counter struct {
	net.Conn
	data   bytes.Buffer
	writes int
	last   time.Time
}

func (c *counter) Write(data []byte) (int, error) {
	c.writes, c.last = c.writes+1, time.Now()
	if c.Conn != nil {
		return c.Conn.Write(data)
	}
	return c.data.Write(data)
}

// copying returns the end of a connection whose data is copied to got.
func copying(t *testing.T) (sender net.Conn, got *counter) {
	sender, source := net.Pipe()
	got = &counter{}
	done := make(chan error)
	go func() { _, err := Copy(got, source); done <- err }()
	t.Cleanup(func() {
		if err := errors.Join(sender.Close(), <-done); err != nil {
			t.Error(err)
		}
	})
	return sender, got
}

func sendInPieces(t *testing.T, to io.Writer, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	if _, err := io.CopyBuffer(to, struct{ io.Reader }{bytes.NewReader(data)}, make([]byte, 1000)); err != nil {
		t.Fatal(err)
	}
	return data
}

func TestBusyStreamArrivesWholeInFewWrites(t *testing.T) {
	for name, end := range map[string]func(net.Conn){
		"it ends":   func(sender net.Conn) { sender.Close() },
		"it pauses": func(net.Conn) { time.Sleep(gatherTime) },
	} {
		synctest.Test(t, func(t *testing.T) {
			sender, got := copying(t)
			sent := sendInPieces(t, sender, 3<<20)
			end(sender)
			if synctest.Wait(); !bytes.Equal(got.data.Bytes(), sent) || got.writes > 200 {
				t.Errorf("when %s, %d bytes of %d have come in %d writes", name, got.data.Len(), len(sent), got.writes)
			}
		})
	}
}

func TestKeystrokeAfterABusyTimeDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, got := copying(t)
		sendInPieces(t, sender, 3<<20)
		time.Sleep(time.Second)
		sendInPieces(t, sender, 1)
		if synctest.Wait(); !got.last.Equal(time.Now()) {
			t.Error("it has not been passed on")
		}
	})
}

func TestStreamGoesOnWhileOthersHoldEveryBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range maxLent {
			go lend(func([]byte) { <-t.Context().Done() })
		}
		synctest.Wait()
		sender, got := copying(t)
		sent := sendInPieces(t, sender, 1<<20)
		if synctest.Wait(); !bytes.Equal(got.data.Bytes(), sent) {
			t.Errorf("%d bytes of %d have come", got.data.Len(), len(sent))
		}
	})
}

func TestWriterSendsAllRecordsAtOnce(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	near, far := net.Pipe()
	wire := &counter{Conn: near}
	server := tls.Server(&collector{Conn: wire}, certified.TLS)
	received := make(chan []byte)
	go func() {
		data, _ := io.ReadAll(tls.Client(far, &tls.Config{InsecureSkipVerify: true}))
		received <- data
	}()
	if err := server.HandshakeContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	before, sent := wire.writes, bytes.Repeat([]byte("data"), batchSize/4)
	if n, err := Writer(server).Write(sent); n != len(sent) || err != nil || wire.writes != before+1 {
		t.Errorf("it sent %d bytes in %d writes: %v", n, wire.writes-before, err)
	}
	if server.Close(); !bytes.Equal(<-received, sent) {
		t.Error("something else arrived")
	}
}
