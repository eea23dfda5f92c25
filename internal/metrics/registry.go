package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const prefix = "kcp_syncer_"

// Registry holds every metric of the process.
var Registry = newRegistry()

// Description is what the manual, the alerts and the dashboard may rely on.
type Description struct {
	Name string
	// Type is counter, gauge or histogram.
	Type   string
	Labels []string
	Help   string
}

var catalog []Description

// Catalog describes the syncer's own metrics, in the order of their names.
func Catalog() []Description {
	return slices.SortedFunc(slices.Values(catalog), func(a, b Description) int { return strings.Compare(a.Name, b.Name) })
}

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// declare returns the metric's full name.
func declare(kind, name, help string, labels []string) string {
	catalog = append(catalog, Description{Name: prefix + name, Type: kind, Labels: labels, Help: help})
	return prefix + name
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(Registry).NewCounterVec(prometheus.CounterOpts{Name: declare("counter", name, help, labels), Help: help}, labels)
}

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(Registry).NewGaugeVec(prometheus.GaugeOpts{Name: declare("gauge", name, help, labels), Help: help}, labels)
}

func histogram(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
	options := prometheus.HistogramOpts{Name: declare("histogram", name, help, labels), Help: help, Buckets: buckets}
	return promauto.With(Registry).NewHistogramVec(options, labels)
}

func sampled(name, help string, labels ...string) *Sampled {
	s := &Sampled{description: prometheus.NewDesc(declare("gauge", name, help, labels), help, labels, nil), series: map[string]*series{}}
	if len(labels) == 0 {
		s.series[""] = &series{}
	}
	Registry.MustRegister(s)
	return s
}
