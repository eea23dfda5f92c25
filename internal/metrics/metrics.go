// Package metrics declares the syncer's metrics. No label holds a workspace,
// namespace or object name, so the number of series does not grow with tenants.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const namespace = "kcp_syncer"

// Registry holds every metric of the process.
var Registry = newRegistry()

// The metrics, each described by its help text.
var (
	Requests = counter("client_requests_total", "Requests sent to an API server; code 0 is no answer.", "side", "method", "code")
	Errors   = counter("errors_total", "Reconciles that failed, by class of error.", "queue", "class")
	Mapper   = counter("mapper_events_total", "REST mapping hits, misses and invalidations.", "side", "event")
	Deleted  = counter("deletions_total", "Copies deleted, by the evidence that allowed it.", "cause")

	QueueDepth = gauge("queue_depth", "Keys waiting for a worker.", "queue")
	Parked     = gauge("parked_keys", "Keys waiting for a failing server, workspace or API.", "side")
	Objects    = gauge("objects", "Sources placed on this target, by state.", "state")

	HeldDeletions = gauge("held_deletions", "Copies that the deletion guard holds until an operator approves.").WithLabelValues()
	Heartbeat     = gauge("last_heartbeat_timestamp_seconds", "When kcp last accepted a heartbeat.").WithLabelValues()
	Leader        = gauge("leader", "1 while this replica is the one that syncs.").WithLabelValues()

	Latency = promauto.With(Registry).NewHistogramVec(prometheus.HistogramOpts{
		Namespace: namespace, Name: "sync_duration_seconds",
		Help:    "Time from a key entering a queue until its reconcile ends.",
		Buckets: prometheus.ExponentialBuckets(0.005, 3, 10),
	}, []string{"queue"})
)

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(Registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels)
}
