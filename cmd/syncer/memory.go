package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/syncer/syncer/pkg/syncer"
)

const (
	// leastGrowth trades CPU for memory. Most of a large heap is caches that stay, and Go's default would let it double.
	leastGrowth = 20
	// Up to smallHeap a heap may grow by more. Collecting it that often would take over a third of the CPU, to save a few MiB.
	smallHeap = 32 << 20
	// mostGrowth is Go's default. We hear of a collection late, so a heap that is filling grows once more at the rate of a smaller one.
	mostGrowth = 100
)

func saveMemory(config syncer.Config) {
	if os.Getenv("GOGC") == "" {
		paceCollections()
	}
	if !config.Profiling {
		runtime.MemProfileRate = 0
	}
}

// paceCollections sets GOGC for the heap as it is, now and after each collection.
func paceCollections() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(growth(live[0].Value.Uint64()))
	// Nothing refers to this pointer, so the next collection frees it.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollections() }, struct{}{})
}

// growth returns by how many percent a heap may grow before it is collected.
func growth(live uint64) int {
	return min(max(int(100*smallHeap/max(live, 1<<20))-100, leastGrowth), mostGrowth)
}
