// Package report turns a benchmark's rounds into medians, ratios and verdicts,
// as a table and as JSON.
package report

import (
	"math"
	"slices"
)

// Subject is what was measured, of whom.
type Subject struct {
	KCP       string `json:"kcp"`
	Measure   string `json:"measure"`
	Contender string `json:"contender"`
}

// Quality says how a figure relates to the true one.
type Quality string

// The qualities.
const (
	// Measured is the figure itself.
	Measured Quality = ""
	// AtLeast is how long we waited for something that had still not happened.
	AtLeast Quality = "at least"
)

// Series holds one figure for each round.
type Series struct {
	Subject
	Rounds []float64 `json:"rounds"`
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	// Quality is that of any round that was not simply measured.
	Quality Quality `json:"quality,omitempty"`
}

// Report is the outcome of one run.
type Report struct {
	Machine string `json:"machine"`
	// Scope says at which sizes it ran.
	Scope string `json:"scope"`
	// Settings holds the value of each flag.
	Settings map[string]string `json:"settings"`
	Seconds  float64           `json:"seconds"`
	Series   []*Series         `json:"series"`
	Verdicts []Verdict         `json:"goals"`
}

// Add records one round.
func (r *Report) Add(subject Subject, value float64, quality Quality) {
	series := r.find(subject)
	if series == nil {
		series = &Series{Subject: subject}
		r.Series = append(r.Series, series)
	}
	series.Rounds = append(series.Rounds, value)
	series.Median, series.Min, series.Max = median(series.Rounds), slices.Min(series.Rounds), slices.Max(series.Rounds)
	if quality != Measured {
		series.Quality = quality
	}
}

// Worst returns a subject's highest round so far, or zero.
func (r *Report) Worst(subject Subject) float64 {
	if series := r.find(subject); series != nil {
		return series.Max
	}
	return 0
}

func (r *Report) find(subject Subject) *Series {
	for _, series := range r.Series {
		if series.Subject == subject {
			return series
		}
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Percentile returns the smallest value that is no less than that percentage of them.
func Percentile(values []float64, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(int(math.Ceil(percent*float64(len(sorted))/100)), 1)-1]
}
