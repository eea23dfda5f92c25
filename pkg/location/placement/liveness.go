package placement

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	// silence is how long a target may go without a heartbeat and still be ready.
	silence = time.Minute
	// together is how close two targets' last heartbeats must be to suggest one cause.
	together = 2 * time.Minute
)

// heartbeat is a target's last one, and when we saw it by our own clock. The
// time in it is never compared with ours, so skewed clocks do not matter.
type heartbeat struct {
	value time.Time
	at    time.Time
	// excused is when we last saw most targets share the silence that followed it.
	excused time.Time
}

type liveness struct {
	heard heartbeat
	ready bool
	// overdue is a target that has not been ready for its toleration. It is also
	// lost, unless so many went silent with it that the fault is probably not theirs.
	overdue, lost bool
	// absent is one whose finalizers should hold nothing up. That does not wait for ever, whatever the toleration.
	absent bool
}

// judge sets the liveness of each target, from what was last heard of it.
func (f fleet) judge(heard map[string]heartbeat, now time.Time) {
	for _, c := range f {
		if c.Status.LastSyncerHeartbeatTime == nil {
			continue
		}
		c.heard = hear(c.SyncTarget, heard[c.Name], now)
		unready := now.Sub(c.heard.at) - silence
		c.ready, c.overdue = unready < 0, unready >= c.toleration
		c.absent = c.overdue || !c.ready && c.draining || c.toleration == never && unready >= workload.DefaultFailoverAfter
	}
	for _, c := range f {
		if !c.ready && f.mostFellSilentWith(c) {
			c.heard.excused = now
		}
		// Targets come back from a common fault one by one, and the last must not count as lost.
		c.lost = c.overdue && now.Sub(c.heard.excused) >= max(c.toleration, silence)
	}
}

// hear gives a target that we see for the first time the benefit of the doubt, unless it is on record as not ready.
func hear(t *workload.SyncTarget, last heartbeat, now time.Time) heartbeat {
	value := t.Status.LastSyncerHeartbeatTime.Time
	switch recorded := t.Condition(workload.ConditionReady); {
	case last.at.IsZero() && recorded.Status == corev1.ConditionFalse && recorded.Message == silentSince(t):
		return heartbeat{value: value, at: now.Add(-silence)}
	case !last.value.Equal(value):
		return heartbeat{value: value, at: now}
	}
	return last
}

// mostFellSilentWith counts the targets that were alive when c was last heard.
// One that an operator has drained is accounted for, and does not count.
func (f fleet) mostFellSilentWith(c *candidate) bool {
	alive, silent := 0, 0
	for _, other := range f {
		gap := other.heard.at.Sub(c.heard.at)
		if other.heard.at.IsZero() || gap < -together || !other.ready && other.draining {
			continue
		}
		alive++
		// A target that is still ready has not been heard for a while either, if the gap is that small.
		if gap <= together && (!other.ready || gap < silence/2) {
			silent++
		}
	}
	return 2*silent > alive
}

func silentSince(t *workload.SyncTarget) string {
	if t.Status.LastSyncerHeartbeatTime == nil {
		return "its syncer has never sent a heartbeat"
	}
	return "its syncer has sent no heartbeat since " + t.Status.LastSyncerHeartbeatTime.UTC().Format(time.RFC3339)
}
