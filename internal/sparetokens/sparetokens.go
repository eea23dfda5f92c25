// Package sparetokens keeps a syncer from crashing kcp v0.27 to v0.30.
//
// Those releases remember a token's user for ten seconds. Each request to one workspace through an export's
// virtual workspace appends to a map of that user, without a lock. So two requests at once can crash
// kcp, and each makes the next one slower. A Transport lends each such request a token that no other is using.
package sparetokens

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

const (
	// Lifetime is how long a spare token must be valid. It is used for half of that.
	Lifetime = time.Hour
	// A token is lent maxUses times in the time for which kcp remembers its user.
	maxUses, remembered = 8, 10 * time.Second
	// refusalPause is how long a server that will not issue or take spare tokens gets the syncer's own.
	refusalPause = 10 * time.Minute
	// failurePause spares a kcp in trouble a second request for each of ours.
	failurePause = time.Second / 2
	// everyServer is a key of Transport.paused.
	everyServer = ""
)

var affected = regexp.MustCompile(`kcp-v0\.(2[789]|30)\.`)

// Needed reports whether the kcp of that version has the fault.
func Needed(gitVersion string) bool { return affected.MatchString(gitVersion) }

// Issuer returns a new token of the syncer's account.
type Issuer func(context.Context) (string, error)

// Transport changes no request until it is given an Issuer.
type Transport struct {
	Next    http.RoundTripper
	issue   atomic.Pointer[Issuer]
	warning sync.Once

	mu   sync.Mutex
	idle []*spare
	// paused says until when a server gets no spare tokens.
	paused map[string]time.Time
}

type spare struct {
	token  string
	issued time.Time
	// uses counts the requests since kcp last forgot the user, which was no earlier than since.
	uses  int
	since time.Time
}

// Enable starts the lending.
func (t *Transport) Enable(issue Issuer) { t.issue.Store(&issue) }

// RoundTrip falls back on the syncer's own token, since syncing matters more than sparing kcp.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	server, rest, virtual := strings.Cut(req.URL.Host+req.URL.Path, "/services/apiexport/")
	if !virtual || strings.Contains(rest, "/clusters/*/") || t.issue.Load() == nil || req.Body != nil && req.GetBody == nil {
		return t.Next.RoundTrip(req)
	}
	for !t.isPaused(server) {
		borrowed, isNew := t.borrow(req.Context())
		if borrowed == nil {
			break
		}
		resp, err := t.send(req, borrowed.token)
		if err != nil {
			return nil, err // kcp may still be at work on it, so the token is not lent again.
		}
		if resp.StatusCode != http.StatusUnauthorized {
			t.giveBack(borrowed)
			return resp, nil
		}
		_ = resp.Body.Close()
		// Only the shard that issued a token takes it. An older one may be of an account that was made again.
		if t.dropIdle(); isNew {
			t.pause(server, refusalPause)
		}
	}
	return t.Next.RoundTrip(req)
}

// send leaves the request's own body unread.
func (t *Transport) send(req *http.Request, token string) (_ *http.Response, err error) {
	clone := req.Clone(req.Context())
	clone.Header.Set("Authorization", "Bearer "+token)
	if req.Body != nil {
		if clone.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	return t.Next.RoundTrip(clone)
}

func (t *Transport) borrow(ctx context.Context) (_ *spare, isNew bool) {
	if rested := t.takeIdle(); rested != nil {
		return rested, false
	}
	token, err := (*t.issue.Load())(ctx)
	switch {
	case err == nil:
		return &spare{token: token, issued: time.Now(), since: time.Now()}, true
	case Refused(err):
		t.pause(everyServer, refusalPause)
		t.warning.Do(func() {
			klog.FromContext(ctx).Info("This kcp can crash when requests share a token, and it issues no spare ones: run `workload sync` again, or upgrade to v0.31", "cause", err)
		})
	case ctx.Err() == nil:
		t.pause(everyServer, failurePause)
	}
	return nil, false
}

// takeIdle returns the token that has been used least, or nil if all need a rest.
func (t *Transport) takeIdle() *spare {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = slices.DeleteFunc(t.idle, func(s *spare) bool { return time.Since(s.issued) > Lifetime/2 })
	best := -1
	for i, s := range t.idle {
		if time.Since(s.since) > remembered {
			s.uses, s.since = 0, time.Now()
		}
		if s.uses < maxUses && (best < 0 || s.uses < t.idle[best].uses) {
			best = i
		}
	}
	if best < 0 {
		return nil
	}
	taken := t.idle[best]
	t.idle = slices.Delete(t.idle, best, best+1)
	return taken
}

func (t *Transport) giveBack(s *spare) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.uses++
	t.idle = append(t.idle, s)
}

func (t *Transport) dropIdle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = nil
}

func (t *Transport) pause(server string, period time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.paused == nil {
		t.paused = map[string]time.Time{}
	}
	t.paused[server] = time.Now().Add(period)
}

func (t *Transport) isPaused(server string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Now().Before(t.paused[server]) || time.Now().Before(t.paused[everyServer])
}
