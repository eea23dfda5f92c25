package framework

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/syncer/syncer/test/framework/internal/admission"
	"github.com/syncer/syncer/test/framework/internal/timing"
	"github.com/syncer/syncer/test/framework/servers"
)

// run holds what all tests of one process share. Main sets it.
var run struct {
	dir     string
	servers *servers.Set
	// attached is true if the servers are those of `make servers`, which outlive this run.
	attached bool
	gate     *admission.Gate
}

// Main runs the tests of a package and stops the servers afterwards. Call it from TestMain.
func Main(m *testing.M) int {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if err := errors.Join(startGate(ctx), setUp()); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		return 1
	}
	code := m.Run()
	run.servers.Close()
	if err := writeTimings(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		return 1
	}
	return code
}

func setUp() (err error) {
	if run.dir, err = servers.NewRunDir("e2e"); err != nil {
		return err
	}
	if file := os.Getenv("TEST_SERVERS"); file != "" {
		run.attached = true
		run.servers, err = servers.Attach(servers.FromRoot(file))
		return err
	}
	run.servers = servers.NewSet(context.Background(), run.dir)
	run.servers.Lean = !FullMatrix()
	return nil
}

// startGate takes over the limit of -parallel from package testing, which knows neither priorities nor the load.
func startGate(ctx context.Context) error {
	if !flag.Parsed() {
		flag.Parse()
	}
	parallel := flag.Lookup("test.parallel").Value
	most, err := strconv.Atoi(parallel.String())
	if err != nil || most < 1 {
		return fmt.Errorf("-parallel is %s, and must be at least 1", parallel)
	}
	run.gate = admission.Start(ctx, admission.Config{Least: 4 * runtime.GOMAXPROCS(0), Most: most, Idle: admission.MachineIdle(), Crowded: admission.MachineCrowded})
	return parallel.Set("10000")
}

// writeTimings keeps the report with the run's logs, and where make finds the latest.
func writeTimings() error {
	const name = "timings.log"
	report := []byte(timing.Report())
	return errors.Join(os.WriteFile(filepath.Join(run.dir, name), report, 0o600), os.WriteFile(servers.Path(".test", name), report, 0o600))
}

// Need is something that a test asks of the framework.
type Need int

const (
	// PrivateKCP gives the test a kcp that it may stop, snapshot and restore.
	PrivateKCP Need = iota
	// PrivateCluster gives the test a control plane that it may stop or break.
	PrivateCluster
	// TwoShards gives the test a private current kcp with the shards "root" and "shard-1".
	TwoShards
	// OldestKCP gives the test a private kcp v0.26, which it may upgrade.
	OldestKCP
	// FullSchemas keeps the help texts and the rarely used fields in the schemas that syncers import, and gives workspaces kcp's usual type. So does the full matrix, for every test.
	FullSchemas
	// EarlyStart is for a test that takes minutes, and would otherwise be left to run alone at the end. The other needs imply it.
	EarlyStart
)

// FullMatrix reports whether TEST_ALL is true, as in `make test-all`.
func FullMatrix() bool {
	all, _ := strconv.ParseBool(os.Getenv("TEST_ALL"))
	return all
}

// ForEachKCP runs a test on both generations of kcp, in parallel with other tests.
// It is for what differs between them, such as evidence, deletion, finalizers and status.
func ForEachKCP(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	runOnEach(t, []servers.Generation{servers.V011, servers.Current}, test, needs)
}

// OnAnyKCP is ForEachKCP for what does not depend on the generation. It runs
// the test on current kcp, and on kcp v0.11 only in the full matrix.
func OnAnyKCP(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	generations := []servers.Generation{servers.Current}
	if FullMatrix() {
		generations = append(generations, servers.V011)
	}
	runOnEach(t, generations, test, needs)
}

// OnV011 runs a test on kcp v0.11 alone, in parallel with other tests.
func OnV011(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	runOnEach(t, []servers.Generation{servers.V011}, test, needs)
}

// OnCurrentKCP runs a test on current kcp alone, in parallel with other tests.
func OnCurrentKCP(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	runOn(t, servers.Current, test, needs)
}

func runOnEach(t *testing.T, generations []servers.Generation, test func(*testing.T, *Env), needs []Need) {
	t.Parallel()
	for _, generation := range generations {
		t.Run(string(generation), func(t *testing.T) { runOn(t, generation, test, needs) })
	}
}

func runOn(t *testing.T, generation servers.Generation, test func(*testing.T, *Env), needs []Need) {
	t.Parallel()
	t.Cleanup(run.gate.Enter(priority(needs)))
	t.Cleanup(timing.Test(t.Name()))
	test(t, newEnv(t, generation, needs))
}

// priority lets long tests go first. Those that start servers of their own are among them.
func priority(needs []Need) int {
	if len(needs) > 0 {
		return 1
	}
	return 0
}
