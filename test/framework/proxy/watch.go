package proxy

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// stream is one open watch. Its slices are guarded by the proxy's mutex.
type stream struct {
	request Request
	// pending holds the server's events that the client has not been sent.
	pending [][]byte
	// injected holds a test's events, which pass any Hold.
	injected [][]byte
	ended    bool
	wake     chan struct{}
	cut      context.CancelFunc
}

func (s *stream) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (p *Proxy) relayWatch(ctx context.Context, w http.ResponseWriter, request Request, response *http.Response) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request.Status = response.StatusCode
	s := &stream{request: request, wake: make(chan struct{}, 1), cut: cancel}
	p.locked(func() { p.watches[s] = true })
	defer p.locked(func() { delete(p.watches, s) })
	go p.readEvents(s, response.Body, strings.Contains(response.Header.Get("Content-Type"), "json"))

	w.WriteHeader(response.StatusCode)
	for {
		events, finished := p.takeEvents(s)
		for _, event := range events {
			_, _ = w.Write(p.rewriteURLs(request, event)) // Flush reports a lost client.
		}
		if err := http.NewResponseController(w).Flush(); err != nil || finished {
			return
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			abort()
		}
	}
}

// readEvents queues a JSON stream line by line, and any other as it arrives.
func (p *Proxy) readEvents(s *stream, body io.Reader, lines bool) {
	reader := bufio.NewReader(body)
	read := func() ([]byte, error) { return reader.ReadBytes('\n') }
	if !lines {
		read = func() ([]byte, error) {
			chunk := make([]byte, 4096)
			n, err := reader.Read(chunk)
			return chunk[:n], err
		}
	}
	for {
		event, err := read()
		p.locked(func() {
			if len(event) > 0 {
				s.pending = append(s.pending, event)
			}
			s.ended = err != nil
		})
		s.signal()
		if err != nil {
			return
		}
	}
}

func (p *Proxy) takeEvents(s *stream) (events [][]byte, finished bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.holds, func(h *Hold) bool { return h.match.matches(s.request) }) {
		events, s.pending, finished = s.pending, nil, s.ended
	}
	events, s.injected = append(events, s.injected...), nil
	return events, finished
}

func (p *Proxy) eachWatch(match Match, f func(*stream)) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for s := range p.watches {
		if match.matches(s.request) {
			f(s)
			s.signal()
			n++
		}
	}
	return n
}

// OpenWatches returns the matching watches that are streaming now.
func (p *Proxy) OpenWatches(match Match) []Request {
	var open []Request
	p.eachWatch(match, func(s *stream) { open = append(open, s.request) })
	return open
}

// CutWatches breaks off the matching watches, and returns how many there were.
func (p *Proxy) CutWatches(match Match) int {
	return p.eachWatch(match, func(s *stream) { s.cut() })
}

// Inject sends an event on the matching watches, even while they are held, and
// returns how many there were. The object needs its apiVersion and kind.
func (p *Proxy) Inject(match Match, eventType watch.EventType, object runtime.Object) (int, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return 0, err
	}
	event := fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", eventType, data)
	return p.eachWatch(match, func(s *stream) { s.injected = append(s.injected, event) }), nil
}

// Hold keeps the server's events from some watches.
type Hold struct {
	proxy *Proxy
	match Match
}

// HoldWatches holds back the events of the matching watches, open or to come.
func (p *Proxy) HoldWatches(match Match) *Hold {
	h := &Hold{proxy: p, match: match}
	p.locked(func() { p.holds = append(p.holds, h) })
	return h
}

// Held returns how many events are waiting.
func (h *Hold) Held() (n int) {
	h.proxy.eachWatch(h.match, func(s *stream) { n += len(s.pending) })
	return n
}

// Discard loses the waiting events. The hold stays in force.
func (h *Hold) Discard() { h.proxy.eachWatch(h.match, func(s *stream) { s.pending = nil }) }

// Release delivers the waiting events in order, and ends the hold.
func (h *Hold) Release() {
	p := h.proxy
	p.locked(func() { p.holds = slices.DeleteFunc(p.holds, func(other *Hold) bool { return other == h }) })
	p.eachWatch(h.match, func(*stream) {})
}
