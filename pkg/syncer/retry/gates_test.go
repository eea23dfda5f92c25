package retry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
)

// server counts the requests that a real queue sends through real gates, on the test's fake clock.
type server struct {
	queue *Queue

	mu       sync.Mutex
	answer   func(kube.Key) error
	requests int
	done     map[kube.Key]bool
}

func serve(t *testing.T, answer func(kube.Key) error, test func(*server)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{queue: NewQueue("test"), answer: answer, done: map[kube.Key]bool{}}
		gates := NewGates("test", func(Scope, error) {})
		defer gates.Stop()
		ctx, cancel := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		defer wg.Wait()
		defer cancel()
		wg.Go(func() {
			s.queue.Run(ctx, 8, func(ctx context.Context, key kube.Key) error {
				return gates.Do(ctx, Scope{Server: "kcp", Cluster: key.Cluster, Resource: kube.Deployments, Operation: "update"}, key.Name, func() error { return s.handle(key) })
			})
		})
		test(s)
	})
}

func (s *server) handle(key kube.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	err := s.answer(key)
	if err == nil {
		s.done[key] = true
	}
	return err
}

// during returns the requests sent in a period, and the keys done by its end.
func (s *server) during(period time.Duration) (requests, done int) {
	s.mu.Lock()
	s.requests = 0
	s.mu.Unlock()
	time.Sleep(period)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests, len(s.done)
}

func (s *server) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answer = func(kube.Key) error { return nil }
}

func TestOutageCostsTheSameHoweverManyWait(t *testing.T) {
	for name, err := range map[string]error{
		"404": errRoute, "refused": errRefused, "401": apierrors.NewUnauthorized(""), "500": apierrors.NewInternalError(errors.New("etcd")),
		"403": apierrors.NewForbidden(kube.Deployments, "", errors.New(`User "syncer" cannot`)),
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, func(kube.Key) error { return err }, func(s *server) {
				fill(s.queue, "tenant", 2000, Fresh)
				s.during(time.Minute)
				if requests, _ := s.during(10 * time.Minute); requests < 20 || requests > 60 {
					t.Errorf("ten minutes cost %d requests", requests)
				}
				s.heal()
				if _, done := s.during(MaxDelay); done != 2000 {
					t.Errorf("%d keys are done %s after the outage", done, MaxDelay)
				}
			})
		})
	}
}

func TestOutageInManyWorkspacesStaysUnderOneRequestASecond(t *testing.T) {
	serve(t, func(kube.Key) error { return errRoute }, func(s *server) {
		for i := range 100 {
			fill(s.queue, fmt.Sprint("tenant-", i), 2, Fresh)
		}
		s.during(time.Minute)
		// Each probe may bring a discovery request with it.
		if requests, _ := s.during(10 * time.Minute); 2*requests > 600 {
			t.Errorf("ten minutes cost %d probes", requests)
		}
		s.heal()
		if _, done := s.during(MaxDelay); done != 200 {
			t.Errorf("%d keys are done %s after the outage", done, MaxDelay)
		}
	})
}

func TestWorkspaceThatHealsAloneAmongManyIsSeenPromptly(t *testing.T) {
	healed := map[string]bool{"healthy": true}
	serve(t, func(key kube.Key) error { return map[bool]error{false: errRoute}[healed[key.Cluster]] }, func(s *server) {
		for i := range 100 {
			fill(s.queue, fmt.Sprint("tenant-", i), 1, Fresh)
		}
		s.during(10 * time.Minute)
		for range 10 {
			fill(s.queue, "healthy", 1, Fresh)
			s.during(MaxDelay)
		}
		s.mu.Lock()
		healed["tenant-50"] = true
		s.mu.Unlock()
		if _, done := s.during(MaxDelay); done != 2 {
			t.Errorf("%d keys are done", done)
		}
	})
}

func TestFailingWorkspaceDelaysNoOther(t *testing.T) {
	serve(t, func(key kube.Key) error { return map[string]error{"broken": errRoute}[key.Cluster] }, func(s *server) {
		fill(s.queue, "broken", 200, Fresh)
		s.during(time.Minute)
		fill(s.queue, "healthy", 50, Fresh)
		if _, done := s.during(0); done != 50 {
			t.Errorf("%d of the healthy workspace's keys were done at once", done)
		}
	})
}

func TestOneBadObjectParksNothing(t *testing.T) {
	serve(t, func(key kube.Key) error {
		return map[string]error{"0": apierrors.NewInternalError(errors.New("webhook"))}[key.Name]
	}, func(s *server) {
		fill(s.queue, "tenant", 1, Fresh)
		s.during(time.Minute)
		fill(s.queue, "tenant", 50, Fresh)
		if _, done := s.during(0); done != 49 {
			t.Errorf("%d of the other keys were done at once", done)
		}
	})
}

func TestRetryAfterIsHonoured(t *testing.T) {
	serve(t, func(kube.Key) error { return apierrors.NewTooManyRequests("", 20) }, func(s *server) {
		fill(s.queue, "tenant", 100, Fresh)
		s.during(0)
		s.heal()
		fill(s.queue, "other", 100, Fresh)
		if requests, _ := s.during(19 * time.Second); requests != 0 {
			t.Errorf("sent %d requests too early", requests)
		}
		if _, done := s.during(2 * time.Second); done != 200 {
			t.Errorf("%d keys are done", done)
		}
	})
}

func TestAFencedWriteParksNobodyElse(t *testing.T) {
	gates := NewGates("test", func(Scope, error) {})
	defer gates.Stop()
	scope := Scope{Server: "kcp", Resource: kube.Namespaces, Operation: "update"}
	fenced := &kube.FencedError{Err: errors.New("the lease has run out")}
	if err := gates.Do(t.Context(), scope, "a", func() error { return fenced }); !errors.Is(err, fenced) {
		t.Errorf("the fenced write gave %v", err)
	}
	if err := gates.Do(t.Context(), scope, "b", func() error { return nil }); err != nil {
		t.Errorf("the next write gave %v", err)
	}
}

func TestAProbeThatIsGivenUpMakesWayForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gates := NewGates("test", func(Scope, error) {})
		defer gates.Stop()
		scope := Scope{Server: "kcp", Resource: kube.Namespaces, Operation: "update"}
		_ = gates.Do(t.Context(), scope, "a", func() error { return ErrNotServed })
		time.Sleep(time.Second)
		ctx, cancel := context.WithCancel(t.Context())
		_ = gates.Do(ctx, scope, "a", func() error {
			cancel()
			return ctx.Err()
		})
		if err := gates.Do(t.Context(), scope, "b", func() error { return nil }); err != nil {
			t.Errorf("the next request gave %v", err)
		}
	})
}
