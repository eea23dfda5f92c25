package gateway

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are apart from the syncer's, whose alerts would take a gateway for a syncer that does nothing.
type metrics struct {
	registry         *prometheus.Registry
	tunnels, streams prometheus.Gauge
	ended, reviews   *prometheus.CounterVec
	kcpFailures      prometheus.Counter
}

func newMetrics() metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	return metrics{
		registry: registry,
		tunnels:  with.NewGauge(prometheus.GaugeOpts{Name: "kcp_gateway_tunnels", Help: "Syncers connected to this replica."}),
		streams:  with.NewGauge(prometheus.GaugeOpts{Name: "kcp_gateway_streams", Help: "Streams open through this replica's tunnels."}),
		ended: with.NewCounterVec(prometheus.CounterOpts{
			Name: "kcp_gateway_streams_total", Help: "Streams that have ended or were refused.",
		}, []string{"kind", "code"}),
		reviews: with.NewCounterVec(prometheus.CounterOpts{
			Name: "kcp_gateway_reviews_total", Help: "Writes that kcp has asked about. With any code but 200, no cluster has judged one.",
		}, []string{"code"}),
		kcpFailures: with.NewCounter(prometheus.CounterOpts{Name: "kcp_gateway_kcp_failures_total", Help: "Requests that kcp did not answer."}),
	}
}
