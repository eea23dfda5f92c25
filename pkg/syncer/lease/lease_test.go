package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/fakeapi"
)

const (
	duration = 15 * time.Second
	// look is the longest time between two looks at the lease, with the elector's jitter.
	look = duration / 15 * 22 / 10
)

// server stores one Lease.
type server struct {
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	version int
	// duration replaces the tests' usual one.
	duration time.Duration
}

func (s *server) serve(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	leases := coordinationv1.Resource("leases")
	if req.Method == http.MethodGet && s.lease == nil {
		return fakeapi.Refuse(apierrors.NewNotFound(leases, "lease"))
	}
	if req.Method != http.MethodGet {
		sent := &coordinationv1.Lease{}
		if err := json.NewDecoder(req.Body).Decode(sent); err != nil {
			return nil, err
		}
		if s.lease != nil && sent.ResourceVersion != s.lease.ResourceVersion {
			return fakeapi.Refuse(apierrors.NewConflict(leases, "lease", errors.New("it has changed")))
		}
		s.version++
		s.lease, sent.ResourceVersion = sent, strconv.Itoa(s.version)
	}
	return fakeapi.Reply(s.lease)
}

type replica struct {
	*Lease
	stop                     func()
	cutOff, working, failing atomic.Bool
	// windDown is how long its work takes to return.
	windDown atomic.Int64
	// term is the context that its work last got.
	term atomic.Pointer[context.Context]
}

func (s *server) join(t *testing.T, name string) *replica {
	r := &replica{}
	transport := fakeapi.Transport(func(req *http.Request) (*http.Response, error) {
		if r.cutOff.Load() {
			return nil, errors.New("no route")
		}
		return s.serve(req)
	})
	var err error
	r.Lease, err = New(Config{
		REST: &rest.Config{Host: "https://cluster.test", Transport: transport, QPS: -1}, Namespace: "own", Name: "lease", Holder: name, Duration: cmp.Or(s.duration, duration),
		Report: func(err error) { r.failing.Store(err != nil) },
	})
	if err != nil {
		t.Fatal(err)
	}
	r.stop = fakeapi.Run(t, func(ctx context.Context) {
		err := r.Run(ctx, func(ctx context.Context) {
			r.term.Store(&ctx)
			r.working.Store(true)
			<-ctx.Done()
			time.Sleep(time.Duration(r.windDown.Load()))
			r.working.Store(false)
		})
		if err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return r
}

// may reports whether a request gets through the replica's fence.
func (r *replica) may(method string) bool {
	req, _ := http.NewRequest(method, "https://kcp.test", nil)
	response, err := r.Fence(fakeapi.Transport(func(*http.Request) (*http.Response, error) { return fakeapi.Reply("") })).RoundTrip(req)
	return err == nil && response.Body.Close() == nil
}

// watchFor lets time pass, and fails if both replicas could ever write at once.
func watchFor(t *testing.T, period time.Duration, a, b *replica) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		if synctest.Wait(); a.may(http.MethodPatch) && b.may(http.MethodPatch) {
			t.Fatal("both replicas may write")
		}
	}
}

func TestStandbyReadsButNeitherWorksNorWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		a, b := s.join(t, "a"), s.join(t, "b")
		watchFor(t, 4*duration, a, b)
		if !a.working.Load() || !a.may(http.MethodDelete) || b.working.Load() || b.may(http.MethodPost) || !b.may(http.MethodGet) || b.failing.Load() {
			t.Error("the first replica is not the one and only leader")
		}
	})
}

func TestLeaseIsHandedOverOnceWorkHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		a, b := s.join(t, "a"), s.join(t, "b")
		a.windDown.Store(int64(2 * duration))
		go a.stop()
		watchFor(t, 2*duration-time.Second, a, b)
		if b.working.Load() {
			t.Error("the standby began while the leader's work went on")
		}
		watchFor(t, time.Second+look, a, b)
		if !b.working.Load() || a.may(http.MethodPatch) {
			t.Error("the standby had to wait for the lease to run out")
		}
	})
}

func TestLeaderThatCannotRenewIsFencedBeforeItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		a, b := s.join(t, "a"), s.join(t, "b")
		a.windDown.Store(int64(2 * duration)) // Work that ignores its cancellation.
		a.cutOff.Store(true)
		watchFor(t, duration, a, b)
		if a.may(http.MethodPatch) || !a.failing.Load() || !b.working.Load() {
			t.Error("the standby has not taken over from a leader that is fenced and says why")
		}

		a.cutOff.Store(false)
		b.stop()
		watchFor(t, 2*duration, a, b)
		if !a.working.Load() || !a.may(http.MethodPatch) || a.failing.Load() {
			t.Error("the first replica does not lead again")
		}
	})
}

func TestRestartUnderTheSameNameDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{}
		crashed := s.join(t, "a")
		crashed.cutOff.Store(true)
		crashed.stop()
		if !s.join(t, "a").working.Load() {
			t.Error("it waits for its own lease")
		}
	})
}

func TestEveryClientIsFencedUnderTheContextOfTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := (&server{}).join(t, "a")
		// A process that was frozen has not seen its context end.
		frozen := context.WithoutCancel(*a.term.Load())
		var sent []string
		client := kube.Client{URL: "https://kcp.test", Transport: fakeapi.Transport(func(req *http.Request) (*http.Response, error) {
			sent = append(sent, req.Method)
			return fakeapi.Reply(struct{}{})
		})}
		ref := kube.Ref{Resource: kube.Namespaces.WithVersion("v1"), Name: "shop"}
		if _, err := kube.Patch[kube.Object](frozen, client, ref, kube.Map{}); err != nil {
			t.Fatal(err)
		}
		a.cutOff.Store(true)
		time.Sleep(duration)
		_, patchErr := kube.Patch[kube.Object](frozen, client, ref, kube.Map{})
		deleteErr := kube.Delete(frozen, client, ref, "uid")
		_, getErr := kube.Get[kube.Object](frozen, client, ref)
		if !errors.Is(patchErr, ErrLost) || !errors.Is(deleteErr, ErrLost) || getErr != nil || !slices.Equal(sent, []string{"PATCH", "GET"}) {
			t.Errorf("sent %v, with the errors %v, %v and %v", sent, patchErr, deleteErr, getErr)
		}
	})
}

// Replicas ask for the location's lease under one name, so a deposed one would renew or release its successor's.
func TestALeaseHeldUnderAnotherIsFencedWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outer, location := (&server{}).join(t, "a"), &server{}
		inner, err := New(Config{
			Client: kube.Client{URL: "https://kcp.test", Transport: fakeapi.Transport(location.serve)},
			Name:   "lease", Holder: "west", Duration: 10 * duration, Report: func(error) {},
		})
		if err != nil {
			t.Fatal(err)
		}
		frozen, stop := context.WithCancel(context.WithoutCancel(*outer.term.Load()))
		defer stop()
		err = inner.Run(frozen, func(ctx context.Context) {
			outer.cutOff.Store(true)
			time.Sleep(duration)
			if err := kube.CheckFences(ctx); !errors.Is(err, ErrLost) {
				t.Errorf("work under both leases may write after the outer is lost: %v", err)
			}
			stop()
		})
		if holder := *location.lease.Spec.HolderIdentity; err != nil || holder != "west" {
			t.Errorf("the inner lease was released, and is held by %q: %v", holder, err)
		}
	})
}

func TestLeaderOutlastsAStallAtTheDefaultDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{duration: 40 * time.Second}
		a, b := s.join(t, "a"), s.join(t, "b")
		term := a.term.Load()
		time.Sleep(time.Second * 19 / 10) // Just before a renewal.
		a.cutOff.Store(true)
		watchFor(t, 25*time.Second, a, b)
		a.cutOff.Store(false)
		if watchFor(t, time.Minute, a, b); a.term.Load() != term || !a.working.Load() || b.term.Load() != nil {
			t.Error("the leader's work was interrupted")
		}
	})
}
