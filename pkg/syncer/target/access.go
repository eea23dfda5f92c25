package target

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	// checkInterval lets a burst of refusals share one read.
	checkInterval = 100 * time.Millisecond
	maxRefusal    = 64 << 10
)

// Guard returns a transport that holds back each 401, 403 and missing route until it
// knows whether all access is lost, and if so calls lost first. Otherwise every
// part that noticed before the monitor would report a problem of its own.
func (m *Monitor) Guard(next http.RoundTripper, lost func()) http.RoundTripper {
	return &accessCheck{monitor: m, next: next, lost: lost}
}

type accessCheck struct {
	monitor *Monitor
	next    http.RoundTripper
	lost    func()

	mu sync.Mutex
	// checked is when the last read that ran to its end was sent.
	checked time.Time
}

func (a *accessCheck) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.next.RoundTrip(req)
	if err == nil && (resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden ||
		resp.StatusCode == http.StatusNotFound && !missesAnObject(resp)) {
		a.check(req.Context(), time.Now())
	}
	return resp, err
}

// missesAnObject reports whether a 404 is the ordinary one, about something other than a SyncTarget.
func missesAnObject(resp *http.Response) bool {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxRefusal)) // The caller makes do with the code, as we do.
	_ = resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	var status metav1.Status
	return json.Unmarshal(body, &status) == nil && status.Details != nil && status.Details.Name != "" &&
		status.Details.Kind != workload.SyncTargets.Resource
}

func (a *accessCheck) check(ctx context.Context, refused time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.checked.After(refused) || !retry.Sleep(ctx, time.Until(a.checked.Add(checkInterval))) {
		return
	}
	sent := time.Now()
	_, err := a.monitor.Live(ctx)
	if ctx.Err() == nil {
		a.checked = sent
	}
	if revoked(err) {
		a.monitor.report(err)
		a.lost()
	}
}
