//go:build e2e && soak

package e2e

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/syncer/syncer/test/framework"
)

// The syncer is restarted only in the first quarter. One process then lives
// through the rest, so that a leak has time to show.
func TestSoakRandomFaults(t *testing.T) {
	length := 30 * time.Minute
	if text := os.Getenv("SOAK_DURATION"); text != "" {
		var err error
		if length, err = time.ParseDuration(text); err != nil {
			t.Fatalf("SOAK_DURATION must be a duration such as 30m: %v", err)
		}
	}
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		r := newRandomRun(t, env, rand.Uint64N(1e9))
		r.pause = 1500 * time.Millisecond
		began := time.Now()
		var goroutines, heap []float64
		for round := 0; time.Since(began) < length || len(heap) < 4; round++ {
			upheavals := [][]func(){nil, {r.restartCluster}, nil, {r.restartKCP}, nil}[round%5]
			if time.Since(began) < length/4 {
				r.round(60, append(upheavals, r.killSyncer, r.restartSyncer, r.killSyncer)...)
				continue
			}
			r.round(60, upheavals...)
			r.awaitQuiet()
			_, err := r.syncer.Get("/debug/pprof/heap?gc=1")
			framework.Must(t, err)
			goroutines, heap = append(goroutines, r.mustSample("go_goroutines")), append(heap, r.mustSample("go_memstats_heap_alloc_bytes")/(1<<20))
			t.Logf("round %d leaves %.0f goroutines and %.1f MiB of live heap", round, goroutines[len(heap)-1], heap[len(heap)-1])
			r.syncer.Upstream.Forget()
			r.syncer.Downstream.Forget()
		}
		t.Logf("ran for %s", time.Since(began).Round(time.Second))
		requireFlat(t, "goroutines", goroutines, 10)
		requireFlat(t, "MiB of live heap", heap, 2)
		r.finish()
	}, framework.PrivateKCP, framework.PrivateCluster)
}

func (r *randomRun) mustSample(series string) float64 {
	value, err := sampleOf(r.syncer, series)
	framework.Must(r.t, err)
	return value
}

// requireFlat compares the lowest of the early and of the late samples: a leak raises the floor.
func requireFlat(t *testing.T, what string, samples []float64, slack float64) {
	t.Helper()
	part := max(len(samples)/3, 2)
	if early, late := slices.Min(samples[:part]), slices.Min(samples[len(samples)-part:]); late > early+slack {
		t.Errorf("%s grew from %.1f to %.1f", what, early, late)
	}
}
