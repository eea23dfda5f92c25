// Package target looks after the syncer's own SyncTarget: it waits for access
// to it, follows it, sends heartbeats, and publishes the health board as its
// conditions.
package target

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/metrics"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

var (
	// deniedBackoff settles at one probe in 15 to 20 s.
	deniedBackoff = retry.Backoff{First: time.Second, Max: 20 * time.Second}
	// outageBackoff stays short, since kcp counts the seconds without a heartbeat.
	outageBackoff = retry.Backoff{First: 500 * time.Millisecond, Max: 8 * time.Second}
)

const (
	issueID = "the SyncTarget"
	// tick is how often conditions are compared with the board.
	tick = 500 * time.Millisecond
)

var errReplaced = errors.New("it was deleted and made again, with another UID")

// Config describes a Monitor.
type Config struct {
	Client            kube.Client
	Identity          workload.Identity
	Board             *health.Board
	HeartbeatInterval time.Duration
	// OnHeartbeat, if set, is called each time kcp accepts one.
	OnHeartbeat func()
}

// Monitor follows one SyncTarget.
type Monitor struct {
	config Config
	check  chan struct{}

	mu          sync.Mutex
	current     *workload.SyncTarget
	subscribers []func()
	// room has the capacity that goes with each heartbeat.
	room workload.SyncTargetStatus
}

// Await returns a monitor once the SyncTarget can be read and takes a
// heartbeat. It fails only when ctx ends.
func Await(ctx context.Context, config Config) (*Monitor, error) {
	m := &Monitor{config: config, check: make(chan struct{}, 1)}
	for failures := 1; ; failures++ {
		_, err := m.Live(ctx)
		if err == nil {
			err = m.heartbeat(ctx)
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		m.report(err)
		if err == nil {
			return m, nil
		}
		backoff := outageBackoff
		if revoked(err) {
			backoff = deniedBackoff
		}
		retry.Sleep(ctx, backoff.Delay(failures, err))
	}
}

// Starting keeps the syncer unready until the SyncTarget has been reached.
// stopped takes the SyncTarget off the board again.
func Starting(board *health.Board) (stopped func()) {
	board.Set(issueID, health.Issue{Pending: true, Unready: true, Message: "waiting for kcp"})
	return func() { board.Drop(issueID) }
}

func revoked(err error) bool {
	class := retry.Classify(err)
	return class == retry.Forbidden || class == retry.Unauthorized || class == retry.NotFound || errors.Is(err, errReplaced)
}

func (m *Monitor) report(err error) {
	if err == nil {
		m.config.Board.Resolve(issueID)
		return
	}
	id, class := m.config.Identity, retry.Classify(err)
	issue := health.Issue{
		Reason: string(class), Unready: true, Topic: retry.Topic(m.config.Client.URL, class),
		Message: fmt.Sprintf("cannot use SyncTarget %s in %s: %v", id.Name, id.Cluster, err),
	}
	if revoked(err) {
		issue.Reason, issue.Topic = "AccessLost", retry.Topic(m.config.Client.URL, retry.Forbidden)
		issue.Message += ". Syncing has stopped and the workloads are left running. To resume, restore the syncer's access, " +
			"or run `kubectl kcp workload sync " + id.Name + "` and apply its manifest. " +
			"To give the cluster up and release the finalizers on tenants' objects, run `kubectl kcp workload detach " + id.Name + " --force`"
	}
	m.config.Board.Set(issueID, issue)
}

// Run sends heartbeats and conditions. It returns when ctx ends or access is
// lost; everything else that talks to kcp should then stop too.
func (m *Monitor) Run(ctx context.Context) {
	defer m.newFeed().Start(ctx)()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	failures, nextBeat := 0, time.Now().Add(m.config.HeartbeatInterval)
	publisher := publisher{monitor: m}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if time.Now().Before(nextBeat) && !m.checkRequested(failures) {
			if failures == 0 {
				publisher.publish(ctx)
			}
			continue
		}
		err := m.heartbeat(ctx)
		if ctx.Err() != nil {
			return
		}
		if m.report(err); revoked(err) {
			return
		}
		if err == nil {
			failures, nextBeat = 0, time.Now().Add(m.config.HeartbeatInterval)
		} else {
			failures++
			nextBeat = time.Now().Add(outageBackoff.Delay(failures, err))
		}
	}
}

func (m *Monitor) checkRequested(failures int) bool {
	select {
	case <-m.check:
		return failures == 0
	default:
		return false
	}
}

// requestCheck brings the next heartbeat forward, on a sign that access is gone.
func (m *Monitor) requestCheck() {
	select {
	case m.check <- struct{}{}:
	default:
	}
}

func (m *Monitor) newFeed() *watch.Feed {
	return watch.NewFeed(watch.Config{
		Client: m.config.Client, Cluster: m.config.Identity.Cluster,
		// The stock role allows this one name only.
		Selector: kube.Selector{Fields: "metadata.name=" + m.config.Identity.Name},
		Resolve:  watch.Fixed(resourcemapper.Mapping{Resource: workload.SyncTargets, Kind: "SyncTarget"}),
		Changed: func(change watch.Change) {
			if change.New == nil || m.observe(change.New, change.Listed) != nil {
				m.requestCheck()
			}
		},
		// Heartbeats report on this connection, and their answers keep Current fresh.
		Health: func(err error) {
			if revoked(err) {
				m.requestCheck()
			}
		},
	})
}

func (m *Monitor) ref(subresource string) kube.Ref {
	return kube.Ref{Cluster: m.config.Identity.Cluster, Resource: workload.SyncTargets, Name: m.config.Identity.Name, Subresource: subresource}
}

// statusPatch is pinned to our UID, so it never lands on a namesake.
type statusPatch struct {
	Metadata metav1.ObjectMeta         `json:"metadata"`
	Status   workload.SyncTargetStatus `json:"status"`
}

func (m *Monitor) patchStatus(ctx context.Context, resourceVersion string, status workload.SyncTargetStatus) error {
	patch := statusPatch{Metadata: metav1.ObjectMeta{UID: m.config.Identity.UID, ResourceVersion: resourceVersion}, Status: status}
	answer, err := kube.Patch[kube.Object](ctx, m.config.Client, m.ref("status"), patch)
	if class := retry.Classify(err); class == retry.Conflict || class == retry.Rejected {
		if _, readErr := m.Live(ctx); readErr != nil {
			return readErr
		}
	}
	if err != nil {
		return err
	}
	return m.observe(answer, false)
}

func (m *Monitor) heartbeat(ctx context.Context) error {
	m.mu.Lock()
	status := m.room
	m.mu.Unlock()
	status.LastSyncerHeartbeatTime = new(metav1.Now())
	if err := m.patchStatus(ctx, "", status); err != nil {
		return err
	}
	metrics.Heartbeat.SetToCurrentTime()
	if m.config.OnHeartbeat != nil {
		m.config.OnHeartbeat()
	}
	return nil
}

// Live reads the SyncTarget from the server.
func (m *Monitor) Live(ctx context.Context) (*workload.SyncTarget, error) {
	object, err := kube.Get[kube.Object](ctx, m.config.Client, m.ref(""))
	if err != nil {
		return nil, err
	}
	if err := m.observe(object, false); err != nil {
		return nil, err
	}
	return m.Current(), nil
}

// observe takes an older state only from a list, after which kcp may have been restored.
func (m *Monitor) observe(object *kube.Object, listed bool) error {
	if object.UID != m.config.Identity.UID {
		return errReplaced
	}
	m.mu.Lock()
	if m.current != nil && !listed && object.OlderThan(&kube.Object{ObjectMeta: m.current.ObjectMeta}) {
		m.mu.Unlock()
		return nil
	}
	m.current = Decode(object)
	subscribers := m.subscribers
	m.mu.Unlock()
	for _, notify := range subscribers {
		notify()
	}
	return nil
}

// Decode gives a SyncTarget its type.
func Decode(object *kube.Object) *workload.SyncTarget {
	return &workload.SyncTarget{
		TypeMeta: object.TypeMeta, ObjectMeta: object.ObjectMeta,
		Spec: kube.Field[workload.SyncTargetSpec](object, "spec"), Status: kube.Field[workload.SyncTargetStatus](object, "status"),
	}
}

// Current returns the latest known state, which must not be changed.
func (m *Monitor) Current() *workload.SyncTarget {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

// Detach returns workload.DetachRemove or workload.DetachOrphan during a detach, and otherwise "".
func (m *Monitor) Detach() string {
	switch lifecycle.ReadDetach(m.Current().Annotations) {
	case lifecycle.DetachRemove:
		return workload.DetachRemove
	case lifecycle.DetachOrphan:
		return workload.DetachOrphan
	default:
		return ""
	}
}

// Subscribe has notify called whenever Current may have changed. It must not block.
func (m *Monitor) Subscribe(notify func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers = append(m.subscribers, notify)
}
