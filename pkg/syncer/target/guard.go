package target

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"
)

// guardInterval bounds the reads that denials cause, since a deleted workspace keeps answering 403.
const guardInterval = time.Second

// Guard returns a transport that holds each denial back until it knows whether
// all access is lost, and if so calls lost first. Otherwise every part that
// noticed before the monitor would report a problem of its own.
func (m *Monitor) Guard(next http.RoundTripper, lost func()) http.RoundTripper {
	return &guard{monitor: m, next: next, lost: lost}
}

type guard struct {
	monitor *Monitor
	next    http.RoundTripper
	lost    func()

	mu      sync.Mutex
	checked time.Time
}

func (g *guard) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := g.next.RoundTrip(req)
	if err == nil && (resp.StatusCode == http.StatusForbidden ||
		resp.StatusCode == http.StatusNotFound && strings.HasSuffix(req.URL.Path, "/synctargets/"+g.monitor.config.Identity.Name)) {
		g.check(req.Context())
	}
	return resp, err
}

func (g *guard) check(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.checked) < guardInterval || ctx.Err() != nil {
		return
	}
	_, err := g.monitor.Live(ctx)
	if ctx.Err() == nil {
		g.checked = time.Now()
	}
	if revoked(err) {
		g.monitor.report(err)
		g.lost()
	}
}
