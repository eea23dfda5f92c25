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

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

const (
	tick = 500 * time.Millisecond
	// markPause is how long a failed write of a Ready condition stops all others.
	markPause = 10 * time.Second
)

// targets follows a location's SyncTargets and keeps their Ready condition.
type targets struct {
	config   Config
	changed  func()
	feed     *watch.Feed
	reporter watch.Reporter
	issues   *health.Group
	// edited cuts a tick short, so that a cordon holds for the very next namespace.
	edited chan struct{}

	// Only run's goroutine uses these.
	heard       map[string]heartbeat
	decoded     map[*kube.Object]*workload.SyncTarget
	fingerprint string
	retryAt     time.Time

	mu      sync.Mutex
	all     fleet
	current bool
	// broken is set by any failure of the watch, however short.
	broken bool
}

func newTargets(config Config, changed func()) *targets {
	t := &targets{config: config, changed: changed, issues: config.Board.Group("placement on"), edited: make(chan struct{}, 1)}
	t.reporter = watch.Reporter{Board: config.Board, What: workload.SyncTargets.Resource, Server: config.Client.URL}
	t.feed = watch.NewFeed(watch.Config{
		Client: config.Client, Cluster: config.Location, Changed: t.noteEdit,
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: workload.SyncTargets, Kind: "SyncTarget"}),
		Health: func(err error) {
			t.reporter.Report(err)
			t.mu.Lock()
			defer t.mu.Unlock()
			t.broken = t.broken || err != nil
		},
	})
	return t
}

func (t *targets) run(ctx context.Context) {
	defer t.issues.Drop()
	defer t.reporter.Stopped()
	defer t.feed.Start(ctx)()
	for t.awaitTurn(ctx) {
		all := t.refresh(time.Now())
		t.report(all)
		for _, c := range all {
			t.markReady(ctx, c)
		}
	}
}

func (t *targets) noteEdit(change watch.Change) {
	if change.Old != nil && change.New != nil && change.Old.Generation != change.New.Generation {
		select {
		case t.edited <- struct{}{}:
		default:
		}
	}
}

func (t *targets) awaitTurn(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-t.edited:
	case <-time.After(tick):
	}
	return ctx.Err() == nil
}

func (t *targets) refresh(now time.Time) (all fleet) {
	t.mu.Lock()
	current := t.feed.Synced() && t.feed.Err() == nil && !t.broken
	t.broken = false
	t.mu.Unlock()
	heard, decoded := map[string]heartbeat{}, map[*kube.Object]*workload.SyncTarget{}
	if current { // Otherwise silence proves nothing, and every clock starts again.
		for _, object := range t.feed.List("", "") {
			if decoded[object] = t.decoded[object]; decoded[object] == nil {
				decoded[object] = target.Decode(object)
			}
			all = append(all, newCandidate(decoded[object], now))
		}
	}
	slices.SortFunc(all, func(a, b *candidate) int { return strings.Compare(a.Name, b.Name) })
	all.judge(t.heard, now)
	var fingerprint strings.Builder
	fmt.Fprint(&fingerprint, current)
	for _, c := range all {
		heard[c.Name] = c.heard
		fingerprint.WriteString(c.fingerprint())
	}
	t.heard, t.decoded = heard, decoded

	t.mu.Lock()
	t.all, t.current = all, current
	t.mu.Unlock()
	if fingerprint.String() != t.fingerprint {
		t.fingerprint = fingerprint.String()
		t.changed()
	}
	return all
}

func (t *targets) report(all fleet) {
	issues := map[string]health.Issue{}
	for _, c := range all {
		switch {
		case c.lost:
			issues[c.Name] = health.Issue{
				Reason: "TargetLost", Routine: true, Message: c.Name + " is lost, so its namespaces move: " + silentSince(c.SyncTarget),
			}
		case c.overdue:
			issues["most targets"] = health.Issue{
				Condition: workload.ConditionSyncing, Reason: "MostTargetsSilent",
				Message: "most targets of the location went silent together, so none fails over: drain those that are really gone",
			}
		}
		if c.mistake != "" {
			issues["the settings of "+c.Name] = health.Issue{Condition: workload.ConditionSyncing, Reason: "BadSetting", Message: c.mistake}
		}
	}
	t.issues.Replace(issues)
}

func (t *targets) markReady(ctx context.Context, c *candidate) {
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
	switch {
	case err == nil:
		t.feed.Record(ticket, answer)
	case retry.Classify(err) == retry.Conflict && !c.ready:
		// It may have sent heartbeats that our watch has not shown.
		t.feed.Relist()
	case retry.Classify(err) != retry.Conflict:
		t.retryAt = time.Now().Add(markPause)
	}
}

// fleet reports false while the list may be out of date.
func (t *targets) fleet() (fleet, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.all, t.current
}
