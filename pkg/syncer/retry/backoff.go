package retry

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
)

// MaxDelay bounds every wait before a retry, so that recovery is prompt.
const MaxDelay = 30 * time.Second

// Backoff is a delay that doubles with each failure.
type Backoff struct {
	First time.Duration
	Max   time.Duration
}

// Delay returns the wait after that many failures in a row, the last of which
// was err. It is up to a quarter shorter at random, but honours Retry-After.
func (b Backoff) Delay(failures int, err error) time.Duration {
	delay := min(b.First<<min(max(failures-1, 0), 16), b.Max)
	delay -= rand.N(delay/4 + 1)
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		delay = max(delay, time.Duration(seconds)*time.Second)
	}
	return min(delay, MaxDelay)
}

// Sleep waits, and reports false if ctx ended first.
func Sleep(ctx context.Context, delay time.Duration) bool {
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-timer.C:
		return true
	}
}

// InTurn returns items from a later start for each round. A controller that retries a whole list uses it, so that
// a few items which keep failing, and so close a gate, do not always come before the others.
func InTurn[T any](items []T, round int) []T {
	if len(items) == 0 {
		return items
	}
	start := round % len(items)
	return slices.Concat(items[start:], items[:start])
}

// Pacer spaces out writes that one key keeps causing, such as a flapping
// status or a fight over a field. The first Free in a row do not wait.
type Pacer struct {
	Backoff Backoff
	Free    int

	mu      sync.Mutex
	streaks map[kube.Key]streak
	pruned  time.Time
}

type streak struct {
	writes int
	next   time.Time
}

// Take returns how long the key must still wait. When that is zero it counts a write.
func (p *Pacer) Take(key kube.Key) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.prune(now)
	s := p.streaks[key]
	if wait := s.next.Sub(now); wait > 0 {
		return wait
	}
	if p.ended(s, now) {
		s.writes = 0
	}
	s.writes++
	s.next = now
	if s.writes >= p.Free {
		s.next = now.Add(p.Backoff.Delay(s.writes-p.Free+1, nil))
	}
	p.streaks[key] = s
	return 0
}

// Hold makes a key's next write wait at least that long.
func (p *Pacer) Hold(key kube.Key, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.prune(now)
	if s := p.streaks[key]; s.next.Before(now.Add(wait)) {
		s.next = now.Add(wait)
		p.streaks[key] = s
	}
}

func (p *Pacer) ended(s streak, now time.Time) bool { return now.Sub(s.next) > p.Backoff.Max }

func (p *Pacer) prune(now time.Time) {
	if now.Sub(p.pruned) < MaxDelay {
		return
	}
	p.pruned = now
	live := map[kube.Key]streak{}
	for key, s := range p.streaks {
		if !p.ended(s, now) {
			live[key] = s
		}
	}
	p.streaks = live
}
