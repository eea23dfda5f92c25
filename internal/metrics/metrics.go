// Package metrics declares the syncer's metrics. No label holds a workspace,
// namespace or object name, so the number of series does not grow with tenants.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/syncer/syncer/internal/version"
)

// The metrics, each described by its help text.
var (
	Requests = counter("client_requests_total", "Requests sent to an API server; code 0 is no answer.", "side", "method", "code")
	InFlight = gauge("client_requests_in_flight", "Requests whose answer has not begun.", "side")
	Errors   = counter("errors_total", "Reconciles that failed, by class of error.", "queue", "class")
	Mapper   = counter("mapper_events_total", "REST mapping hits, misses and invalidations.", "side", "event")
	Deleted  = counter("deletions_total", "Copies deleted, by the evidence that allowed it.", "cause")

	Latency = histogram("sync_duration_seconds", "Time from a key entering a queue until its reconcile ends. Queue spec is the way down, and status the way up.",
		prometheus.ExponentialBuckets(0.005, 3, 10), "queue")
	QueueDepth = sampled("queue_depth", "Keys waiting for a worker.", "queue")
	QueueAge   = sampled("queue_age_seconds", "How long ago the oldest key that is waiting or being worked on entered its queue.", "queue")
	Parked     = gauge("parked_keys", "Keys waiting for a failing server, workspace or API.", "side")

	Objects           = gauge("objects", "Sources placed on this target, by state.", "state")
	FinalizersWaiting = gauge("finalizers_waiting", "Sources that are deleted or leaving, and wait for this target's finalizer.").WithLabelValues()
	HeldDeletions     = gauge("held_deletions", "Copies that the deletion guard holds until an operator approves.").WithLabelValues()

	Workspaces = gauge("workspaces", "Workspaces that run here, by how much of their fullest limit they use: none for no quota, within, near from 80%, or full.", "quota")
	Capacity   = gauge("cluster_capacity", "What the nodes that take pods can run: cpu in cores, memory in bytes, and pods.", "resource")
	Requested  = gauge("cluster_requested", "What the pods on those nodes request, whoever runs them.", "resource")

	Heartbeat    = gauge("last_heartbeat_timestamp_seconds", "When kcp last accepted a heartbeat.").WithLabelValues()
	HeartbeatAge = sampled("heartbeat_age_seconds", "Time since kcp last accepted a heartbeat, or since this replica began to lead. 0 while it stands by.")
	Leader       = gauge("leader", "1 while this replica is the one that syncs.").WithLabelValues()
	Ready        = sampled("ready", "1 while /readyz succeeds.")
)

// The values of Deleted's label.
const (
	// CauseSource is a source that was deleted, or is no longer placed here.
	CauseSource = "source"
	// CauseVanished is a source that went missing, and passed the deletion guard.
	CauseVanished = "vanished"
	// CauseRecreated is a copy replaced for a change to an immutable field.
	CauseRecreated = "recreated"
)

func init() {
	gauge("build_info", "Always 1; the label names the build.", "version").WithLabelValues(version.String()).Set(1)
	// A counter that first appears at 1 hides that increase from rate().
	for _, cause := range []string{CauseSource, CauseVanished, CauseRecreated} {
		Deleted.WithLabelValues(cause)
	}
}
