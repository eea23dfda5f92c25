// Package events copies the cluster's Events about tenants' workloads to their
// workspaces, where `kubectl describe` and `kubectl events` find them. As
// everywhere, Events are best effort: one that cannot be written soon is dropped.
package events

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/lru"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/tenantevent"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	workers = 2
	// Each workspace gets a burst of Events, and after that so many a second.
	burst, perSecond = 100, 2
	workspaces       = 4096
	// patience is how long an Event waits for its object to show in the caches.
	patience = 30 * time.Second
	// maxAge ends the retries of an Event that kcp does not take.
	maxAge = 10 * time.Minute
)

// Config describes the relay.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Notices  *downstream.Notices
	// Binding returns a workspace's APIBinding, or nil.
	Binding func(cluster string) *kube.Object
}

// Relay writes Events upstream.
type Relay struct {
	config Config
	queue  *retry.Queue
	// pacer folds the repeats of one Event into few writes.
	pacer    retry.Pacer
	limiters *lru.Cache
}

// New returns the relay and subscribes it to the cluster's Events.
func New(config Config) *Relay {
	r := &Relay{
		config: config, queue: retry.NewQueue("events"), limiters: lru.New(workspaces),
		pacer: retry.Pacer{Backoff: retry.Backoff{First: 2 * time.Second, Max: retry.MaxDelay}, Free: 2},
	}
	started := time.Now()
	config.Notices.Subscribe(func(event downstream.Event) {
		// What was there before we started has been relayed, or is old news.
		if event.New != nil && (!event.Listed || downstream.NoticeOf(event.New).Last.After(started)) {
			r.queue.Add(event.Key, event.Priority())
		}
	})
	return r
}

// Run relays until ctx ends.
func (r *Relay) Run(ctx context.Context) { r.queue.Run(ctx, workers, r.reconcile) }

func (r *Relay) reconcile(ctx context.Context, key kube.Key) error {
	event := r.config.Notices.Get(key)
	if event == nil || !accepts(r.config.Binding(key.Cluster)) {
		return nil
	}
	notice := downstream.NoticeOf(event)
	subject, found := tenantevent.Translator{Sources: r.config.Sources, Upstream: r.config.Upstream, Notices: r.config.Notices}.Subject(key, event)
	if !found {
		if time.Since(notice.Last).Abs() < patience {
			return retry.Later(time.Second)
		}
		return nil
	}
	if wait := r.pacer.Take(key); wait > 0 {
		return retry.Later(wait)
	}
	if !r.limiter(key.Cluster).Allow() {
		return nil
	}
	err := write(ctx, subject.Shard, key, tenantevent.Event(event, subject))
	if retry.Classify(err) == retry.Rejected || time.Since(notice.Last) > maxAge {
		return nil
	}
	return err
}

func (r *Relay) limiter(cluster string) *rate.Limiter {
	if limiter, ok := r.limiters.Get(cluster); ok {
		return limiter.(*rate.Limiter)
	}
	limiter := rate.NewLimiter(perSecond, burst)
	r.limiters.Add(cluster, limiter)
	return limiter
}

// accepts reports whether a tenant lets us write Events. kcp does not always enforce that itself.
func accepts(binding *kube.Object) bool {
	return binding != nil && consent.Of(binding).On(kube.CoreEvents.Resource).Usable()
}

// write keeps the cluster's name for the Event, so a repeat finds it again with no cache.
func write(ctx context.Context, shard *upstream.Shard, key kube.Key, event corev1.Event) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&event)
	if err == nil {
		_, err = shard.Create(ctx, key, content)
	}
	if retry.Classify(err) != retry.Conflict {
		return err
	}
	existing, found, err := shard.Read(ctx, key)
	if err != nil || !found {
		return err
	}
	_, err = existing.Patch(ctx, kube.Map{"count": event.Count, "lastTimestamp": event.LastTimestamp, "message": event.Message})
	return err
}
