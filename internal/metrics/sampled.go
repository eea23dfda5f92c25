package metrics

import (
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// Sampled is a gauge that is read at each scrape, so it stays true while the
// part that it measures is stuck.
type Sampled struct {
	description *prometheus.Desc

	mu     sync.Mutex
	series map[string]*series
}

type series struct {
	labels []string
	sample func() float64
}

// Track reads the series with these labels from sample. After stop it is zero.
func (s *Sampled) Track(sample func() float64, labels ...string) (stop func()) {
	tracked := &series{labels: labels, sample: sample}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.series[strings.Join(labels, "\x00")] = tracked
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		tracked.sample = nil
	}
}

// Describe implements prometheus.Collector.
func (s *Sampled) Describe(out chan<- *prometheus.Desc) { out <- s.description }

// Collect implements prometheus.Collector.
func (s *Sampled) Collect(out chan<- prometheus.Metric) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, tracked := range s.series {
		value := 0.0
		if tracked.sample != nil {
			value = tracked.sample()
		}
		out <- prometheus.MustNewConstMetric(s.description, prometheus.GaugeValue, value, tracked.labels...)
	}
}
