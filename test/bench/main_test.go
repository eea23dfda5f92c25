//go:build bench

// Package bench measures our syncer against the stock one and against a bare
// client, on real servers. A run fails only when a contender or the benchmark
// breaks: a missed goal is reported. docs/performance.md describes the method.
package bench

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

var (
	full           = flag.Bool("full", false, "use the sizes for which the goals are set, where no flag says otherwise")
	rounds         = flag.Int("rounds", 3, "rounds of each measure")
	only           = flag.String("contenders", "", "measure only these, separated by commas: ours, stock, stock-unlimited, floor, same-writes")
	backlogSize    = flag.Int("objects", 200, "objects in the backlog, a hundred to a workspace")
	largeSize      = flag.Int("large", 1000, "objects, and unrelated Secrets, at which memory is measured")
	workspaceCount = flag.Int("workspaces", 20, "workspaces of ten objects on a real kcp; a simulated one gets ten times as many")
	distance       = flag.Duration("delay", 0, "how much longer each request to kcp takes, for every contender")
	samples        = flag.Int("samples", 25, "edits and status changes of each round on a quiet system")
	outageTime     = flag.Duration("outage", 20*time.Second, "how long the API answers 404")
	floorWorkers   = flag.Int("floor-workers", 32, "requests that the floor has in flight")
	ourFlags       = flag.String("syncer-flags", "", "further flags for our syncer, separated by spaces")
	profile        = flag.Duration("profile", 0, "keep a CPU profile of this much of our syncer's backlog, and heap profiles, beside the logs")
)

// fullSizes take more than twice the time that a run should, on two cores.
var fullSizes = map[string]string{"objects": "2000", "large": "10000", "workspaces": "1000", "samples": "100", "outage": "2m0s"}

var results report.Report

func TestMain(m *testing.M) {
	flag.Parse()
	if err := errors.Join(applyFullSizes(), checkFlags(), os.Setenv(servers.GCVariable, "300"), os.Setenv(servers.FairnessVariable, "true")); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(2)
	}
	began := time.Now()
	code := framework.Main(m)
	if err := publish(time.Since(began)); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		code = 1
	}
	os.Exit(code)
}

func applyFullSizes() (err error) {
	sizes := maps.Clone(fullSizes)
	flag.Visit(func(given *flag.Flag) { delete(sizes, given.Name) })
	for name, value := range sizes {
		if *full {
			err = errors.Join(err, flag.Set(name, value))
		}
	}
	return err
}

func checkFlags() error {
	for _, name := range chosenNames() {
		if !slices.Contains(inBacklog, name) {
			return fmt.Errorf("-contenders: there is no %q; choose from %v", name, inBacklog)
		}
	}
	if *rounds < 1 || *samples < 1 || *floorWorkers < 1 {
		return errors.New("-rounds, -samples and -floor-workers must be at least 1")
	}
	if *workspaceCount < 10 {
		return errors.New("-workspaces must be at least 10")
	}
	if *backlogSize < perWorkspace || *backlogSize%perWorkspace != 0 || *largeSize < 10*perWorkspace || *largeSize%(10*perWorkspace) != 0 {
		return fmt.Errorf("-objects must be a multiple of %d, and -large of %d", perWorkspace, 10*perWorkspace)
	}
	return nil
}

func publish(took time.Duration) error {
	results.Machine, results.Seconds, results.Settings = machine(), took.Seconds(), map[string]string{}
	flag.VisitAll(func(f *flag.Flag) {
		if !strings.Contains(f.Name, ".") {
			results.Settings[f.Name] = f.Value.String()
		}
	})
	results.Scope = scope()
	results.Judge(goals())
	data, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(results.Print(os.Stdout), os.WriteFile(servers.Path(".test", "bench.json"), append(data, '\n'), 0o600))
}

func scope() string {
	sizes := fmt.Sprintf("%d rounds; a backlog of %d objects, memory at %d, %d samples of a change, an outage of %s.", *rounds, *backlogSize, *largeSize, *samples, *outageTime)
	for name, value := range fullSizes {
		if flag.Lookup(name).Value.String() != value {
			return sizes + " The goals are set for the sizes of -full, so these outcomes are only a guide."
		}
	}
	return sizes
}

func machine() string {
	description := fmt.Sprintf("%d cores", runtime.NumCPU())
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
			description += " of " + cpus[0].ModelName
		}
		if memory, err := fs.Meminfo(); err == nil && memory.MemTotalBytes != nil {
			description += fmt.Sprintf(", %.0f GiB", float64(*memory.MemTotalBytes)/(1<<30))
		}
	}
	return description + ", " + runtime.Version()
}

// onBoth runs one after the other, since each needs the whole machine.
func onBoth(t *testing.T, run func(*testing.T, *lab)) {
	for _, generation := range []servers.Generation{servers.V011, servers.Current} {
		t.Run(string(generation), func(t *testing.T) { run(t, newLab(t, generation)) })
	}
}
