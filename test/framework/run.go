package framework

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/syncer/syncer/test/framework/servers"
)

// run holds what all tests of one process share. Main sets it.
var run struct {
	dir     string
	servers *servers.Set
}

// Main runs the tests of a package and stops the servers afterwards. Call it from TestMain.
func Main(m *testing.M) int {
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		return 1
	}
	defer run.servers.Close()
	return m.Run()
}

func setUp() (err error) {
	if run.dir, err = servers.NewRunDir("e2e"); err != nil {
		return err
	}
	if file := os.Getenv("TEST_SERVERS"); file != "" {
		run.servers, err = servers.Attach(servers.FromRoot(file))
		return err
	}
	run.servers = servers.NewSet(context.Background(), run.dir)
	return nil
}

// Need is something that a test cannot share with others.
type Need int

const (
	// PrivateKCP gives the test a kcp that it may stop, snapshot and restore.
	PrivateKCP Need = iota
	// PrivateCluster gives the test a control plane that it may stop or break.
	PrivateCluster
	// TwoShards gives the test a private current kcp with the shards "root" and "shard-1".
	TwoShards
)

// ForEachKCP runs a test on both generations of kcp, in parallel with other tests.
func ForEachKCP(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	t.Parallel()
	for _, generation := range []servers.Generation{servers.V011, servers.Current} {
		t.Run(string(generation), func(t *testing.T) { runOn(t, generation, test, needs) })
	}
}

// OnV011 runs a test on kcp v0.11 alone, in parallel with other tests.
func OnV011(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	runOn(t, servers.V011, test, needs)
}

// OnCurrentKCP runs a test on current kcp alone, in parallel with other tests.
func OnCurrentKCP(t *testing.T, test func(*testing.T, *Env), needs ...Need) {
	runOn(t, servers.Current, test, needs)
}

func runOn(t *testing.T, generation servers.Generation, test func(*testing.T, *Env), needs []Need) {
	t.Parallel()
	test(t, newEnv(t, generation, needs))
}
