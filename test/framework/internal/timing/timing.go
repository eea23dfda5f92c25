// Package timing records where a run's time goes: how long each test ran, and how much CPU each program used.
package timing

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

type test struct {
	name       string
	start, end time.Time
}

type program struct {
	name string
	runs int
	cpu  time.Duration
}

var (
	began = time.Now()

	mu       sync.Mutex
	tests    []test
	programs = map[string]program{}
)

// Test notes that a test starts now. Call done when it has ended.
func Test(name string) (done func()) {
	start := time.Now()
	return func() {
		mu.Lock()
		defer mu.Unlock()
		tests = append(tests, test{name, start, time.Now()})
	}
}

// Process adds the CPU time of a process that has ended. The state is nil if it never started.
func Process(path string, state *os.ProcessState) {
	if state == nil {
		return
	}
	// The directory tells one kcp from the other.
	name := filepath.Join(filepath.Base(filepath.Dir(path)), filepath.Base(path))
	mu.Lock()
	defer mu.Unlock()
	p := programs[name]
	programs[name] = program{name, p.runs + 1, p.cpu + state.UserTime() + state.SystemTime()}
}

// Report lists the programs and then the tests, the costliest first.
func Report() string {
	mu.Lock()
	defer mu.Unlock()
	all := append(slices.Collect(maps.Values(programs)), program{"(the tests and their proxies)", 1, ownCPU()})
	slices.SortFunc(all, func(a, b program) int { return cmp.Compare(b.cpu, a.cpu) })
	slices.SortFunc(tests, func(a, b test) int { return cmp.Compare(b.end.Sub(b.start), a.end.Sub(a.start)) })
	var total time.Duration
	var rows strings.Builder
	rows.WriteString("\n    CPU   runs  program\n")
	for _, p := range all {
		total += p.cpu
		fmt.Fprintf(&rows, "%6.0fs %6d  %s\n", p.cpu.Seconds(), p.runs, p.name)
	}
	rows.WriteString("\n   took  began  test\n")
	for _, t := range tests {
		fmt.Fprintf(&rows, "%6.0fs %5.0fs  %s\n", t.end.Sub(t.start).Seconds(), t.start.Sub(began).Seconds(), t.name)
	}
	return fmt.Sprintf("%d tests took %s, and %s of CPU.\n%s", len(tests), time.Since(began).Round(time.Second), total.Round(time.Second), &rows)
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
