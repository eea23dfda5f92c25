package placement

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	// silence is how long a target may go without a heartbeat and still be ready.
	silence = time.Minute
	tick    = time.Second
)

// targets follows a location's SyncTargets and keeps their Ready condition.
type targets struct {
	config   Config
	changed  func()
	feed     *watch.Feed
	reporter watch.Reporter
	wake     chan struct{}

	// heard holds when we, by our own clock, last saw each heartbeat change.
	// The time in it is never compared with ours, so skewed clocks do not matter.
	heard   map[string]heartbeat
	summary string
	retryAt time.Time

	mu      sync.Mutex
	all     []candidate
	current bool
}

type heartbeat struct {
	value time.Time
	at    time.Time
}

func newTargets(config Config, changed func()) *targets {
	t := &targets{config: config, changed: changed, wake: make(chan struct{}, 1)}
	t.reporter = watch.Reporter{Board: config.Board, What: workload.SyncTargets.Resource, Server: config.Client.URL}
	wake := func() {
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
	t.feed = watch.NewFeed(watch.Config{
		Client: config.Client, Cluster: config.Location, Changed: func(watch.Change) { wake() },
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: workload.SyncTargets, Kind: "SyncTarget"}),
		Health: func(err error) {
			t.reporter.Report(err)
			wake()
		},
	})
	return t
}

func (t *targets) run(ctx context.Context) {
	defer t.reporter.Stopped()
	defer t.feed.Start(ctx)()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-t.wake:
		}
		for _, c := range t.refresh(time.Now()) {
			t.markReady(ctx, c)
		}
	}
}

func (t *targets) refresh(now time.Time) []candidate {
	current := t.feed.Synced() && t.feed.Err() == nil
	heard := map[string]heartbeat{}
	var all []candidate
	if current { // Otherwise silence proves nothing, and every clock starts again.
		for _, object := range t.feed.List("", "") {
			c := candidate{SyncTarget: target.Decode(object)}
			c.key = c.Identity().Key()
			heard[c.Name], c.ready = judge(c.SyncTarget, t.heard[c.Name], now)
			all = append(all, c)
		}
	}
	slices.SortFunc(all, func(a, b candidate) int { return strings.Compare(a.Name, b.Name) })
	t.heard = heard
	t.mu.Lock()
	t.all, t.current = all, current
	t.mu.Unlock()

	summary := fmt.Sprint(current)
	for _, c := range all {
		summary += fmt.Sprint(c.UID, c.Labels, c.schedulable(now), c.draining(now))
	}
	if summary != t.summary {
		t.summary = summary
		t.changed()
	}
	return all
}

// judge gives a target that we see for the first time the benefit of the doubt, unless it is on record as not ready.
func judge(t *workload.SyncTarget, last heartbeat, now time.Time) (heard heartbeat, ready bool) {
	if t.Status.LastSyncerHeartbeatTime == nil {
		return heartbeat{}, false
	}
	value := t.Status.LastSyncerHeartbeatTime.Time
	switch recorded := t.Condition(workload.ConditionReady); {
	case last.at.IsZero() && recorded.Status == corev1.ConditionFalse && recorded.Message == silentSince(t):
		last = heartbeat{value: value, at: now.Add(-silence)}
	case !last.value.Equal(value):
		last = heartbeat{value: value, at: now}
	}
	return last, now.Sub(last.at) < silence
}

func silentSince(t *workload.SyncTarget) string {
	if t.Status.LastSyncerHeartbeatTime == nil {
		return "its syncer has never sent a heartbeat"
	}
	return "its syncer has sent no heartbeat since " + t.Status.LastSyncerHeartbeatTime.UTC().Format(time.RFC3339)
}

func (t *targets) markReady(ctx context.Context, c candidate) {
	next := workload.Condition{Type: workload.ConditionReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}
	if !c.ready {
		next.Status, next.Severity, next.Reason, next.Message = corev1.ConditionFalse, "Warning", "ErrorHeartbeat", silentSince(c.SyncTarget)
	}
	if old := c.Condition(workload.ConditionReady); old.Status == next.Status && old.Message == next.Message || time.Now().Before(t.retryAt) {
		return
	}
	others := slices.DeleteFunc(slices.Clone(c.Status.Conditions), func(c workload.Condition) bool { return c.Type == next.Type })
	ticket := t.feed.Ticket()
	answer, err := kube.Patch[kube.Object](ctx, t.config.Client,
		kube.Ref{Cluster: t.config.Location, Resource: workload.SyncTargets, Name: c.Name, Subresource: "status"},
		kube.Map{
			"metadata": metav1.ObjectMeta{UID: c.UID, ResourceVersion: c.ResourceVersion},
			"status":   workload.SyncTargetStatus{Conditions: append(others, next)},
		})
	if err == nil {
		t.feed.Record(ticket, answer)
	} else if retry.Classify(err) != retry.Conflict {
		t.retryAt = time.Now().Add(10 * time.Second)
	}
}

// candidates reports false while the list may be out of date.
func (t *targets) candidates() ([]candidate, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.all), t.current
}
