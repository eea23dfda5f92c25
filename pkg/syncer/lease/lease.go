// Package lease runs work only while this process holds a Lease.
package lease

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
)

// ErrLost refuses a write by a process that may no longer be the leader.
var ErrLost = errors.New("this replica's lease has run out")

// Config describes an election.
type Config struct {
	// Client reaches the server, and Cluster is the Lease's logical cluster if that server is kcp.
	Client  kube.Client
	Cluster string
	// REST is used when Client is unset.
	REST            *rest.Config
	Namespace, Name string
	// Holder names this process. A restart under the same name resumes without waiting.
	Holder string
	// Duration is how long after the last renewal another process has taken over, at the latest.
	Duration time.Duration
	// Report is told whether each request for the Lease worked.
	Report func(error)
}

// Lease is one election.
type Lease struct {
	config Config
	// renewed is when the last successful renewal was sent.
	renewed atomic.Pointer[time.Time]
}

// New returns a Lease that is not held.
func New(config Config) (*Lease, error) {
	var err error
	if config.Client, err = config.Client.OrREST(config.REST); err != nil {
		return nil, fmt.Errorf("lease %s: %w", config.Name, err)
	}
	return &Lease{config: config}, nil
}

// retryPeriod stays short in a long lease, whose time then goes to a leader that is slow to renew.
func (l *Lease) retryPeriod() time.Duration { return min(l.config.Duration/15, 2*time.Second) }

// expiry is what the Lease says. It leaves a standby the time for two looks:
// one to see the last renewal, and one to find that it has run out.
func (l *Lease) expiry() time.Duration {
	look := time.Duration(float64(l.retryPeriod()) * (1 + leaderelection.JitterFactor))
	return (l.config.Duration - 2*look).Truncate(time.Second)
}

// renewDeadline allows for standbys, which compare renewals in whole seconds.
func (l *Lease) renewDeadline() time.Duration { return l.expiry() - 2*time.Second }

// Run calls work each time the lease is won, until ctx ends. The lease is
// released only after work has returned, so two leaders never overlap. A write
// under the context that work gets is sent only while the lease is certain to be ours.
func (l *Lease) Run(ctx context.Context, work func(context.Context)) error {
	for ctx.Err() == nil {
		if err := l.term(ctx, work); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lease) term(ctx context.Context, work func(context.Context)) error {
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:          &lock{lease: l, outerFences: func() error { return kube.CheckFences(ctx) }},
		LeaseDuration: l.expiry(), RenewDeadline: l.renewDeadline(), RetryPeriod: l.retryPeriod(), ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { won <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("lease %s: %w", l.config.Name, err)
	}
	// The elector would log each failed attempt; Report says it once.
	electing, stopElecting := context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(electing)
	}()
	select {
	case <-ctx.Done():
	case <-ended:
	case leading := <-won:
		working, stop := context.WithCancel(kube.WithFence(ctx, l.held))
		context.AfterFunc(leading, stop)
		work(working)
		stop()
	}
	stopElecting()
	<-ended
	return nil
}

// held returns ErrLost unless the lease is certain to be ours.
func (l *Lease) held() error {
	if renewed := l.renewed.Load(); renewed == nil || time.Since(*renewed) > l.renewDeadline() {
		return ErrLost
	}
	return nil
}

// Fence returns a transport that sends writes only while the lease is certain to be ours.
// It is for clients other than the syncer's own, which find the fence in the context that Run hands out.
func (l *Lease) Fence(transport http.RoundTripper) http.RoundTripper { return fence{l, transport} }

type fence struct {
	lease *Lease
	next  http.RoundTripper
}

func (f fence) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet && f.lease.held() != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, ErrLost
	}
	return f.next.RoundTrip(req)
}
