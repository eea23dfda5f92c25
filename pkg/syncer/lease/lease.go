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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// ErrLost refuses a write by a process that may no longer be the leader.
var ErrLost = errors.New("this replica's lease has run out")

// Config describes an election.
type Config struct {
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
	lock   resourcelock.Interface
	// renewed is when the last successful renewal was sent.
	renewed atomic.Pointer[time.Time]
}

// New returns a Lease that is not held.
func New(config Config) (*Lease, error) {
	restConfig := rest.CopyConfig(config.REST)
	restConfig.ContentType, restConfig.Timeout = "application/json", config.Duration/3
	client, err := coordinationv1.NewForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	l := &Lease{config: config}
	l.lock = &observedLock{lease: l, Interface: &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: config.Name},
		Client:    client, LockConfig: resourcelock.ResourceLockConfig{Identity: config.Holder},
	}}
	return l, nil
}

func (l *Lease) retryPeriod() time.Duration { return l.config.Duration / 15 }

// expiry is what the Lease says. It leaves a standby the time for two looks:
// one to see the last renewal, and one to find that it has run out.
func (l *Lease) expiry() time.Duration {
	look := time.Duration(float64(l.retryPeriod()) * (1 + leaderelection.JitterFactor))
	return (l.config.Duration - 2*look).Truncate(time.Second)
}

// renewDeadline allows for standbys, which compare renewals in whole seconds.
func (l *Lease) renewDeadline() time.Duration { return l.expiry() - 2*time.Second }

// Run calls work each time the lease is won, until ctx ends. The lease is
// released only after work has returned, so two leaders never overlap.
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
		Lock: l.lock, LeaseDuration: l.expiry(), RenewDeadline: l.renewDeadline(), RetryPeriod: l.retryPeriod(), ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(leading context.Context) { won <- leading }, OnStoppedLeading: func() {}},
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
		working, stop := context.WithCancel(ctx)
		context.AfterFunc(leading, stop)
		work(working)
		stop()
	}
	stopElecting()
	<-ended
	return nil
}

// Fence returns a transport that sends writes only while the lease is certain
// to be ours. Cancelling the work is not enough: a process that was frozen
// wakes with writes ready to go, before it learns that it has been replaced.
func (l *Lease) Fence(transport http.RoundTripper) http.RoundTripper { return fence{l, transport} }

type fence struct {
	lease *Lease
	next  http.RoundTripper
}

func (f fence) RoundTrip(req *http.Request) (*http.Response, error) {
	if renewed := f.lease.renewed.Load(); req.Method != http.MethodGet && (renewed == nil || time.Since(*renewed) > f.lease.renewDeadline()) {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, ErrLost
	}
	return f.next.RoundTrip(req)
}

type observedLock struct {
	resourcelock.Interface
	lease *Lease
}

func (o *observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := o.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != o.Identity() {
		o.lease.renewed.Store(nil)
	}
	if !apierrors.IsNotFound(err) {
		o.report(ctx, err)
	}
	return record, raw, err
}

func (o *observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Create)
}

func (o *observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Update)
}

func (o *observedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord,
	send func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	releasing := record.HolderIdentity != o.Identity()
	if releasing {
		o.lease.renewed.Store(nil)
	}
	sent := time.Now()
	err := send(ctx, record)
	if err == nil && !releasing {
		o.lease.renewed.Store(&sent)
	}
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		o.report(ctx, err)
	}
	return err
}

func (o *observedLock) report(ctx context.Context, err error) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		o.lease.config.Report(err)
	}
}
