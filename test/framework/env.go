package framework

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/syncer/syncer/test/framework/servers"
)

// Env is one test's view of the servers.
type Env struct {
	// KCP may be stopped only by a test that asked for PrivateKCP or TwoShards.
	KCP *servers.KCP
	// Cluster is the physical cluster, as its admin.
	Cluster *Cluster
	// Location is the workspace that holds this test's SyncTargets.
	Location *Workspace
	// Dir is kept after the test, for its logs.
	Dir string

	t          *testing.T
	privateKCP bool
	// lean spares kcp some work: the syncers import less than the cluster's whole schemas, and workspaces are plain.
	lean       bool
	targets    []*Target
	workspaces []*Workspace
}

func newEnv(t *testing.T, generation servers.Generation, needs []Need) *Env {
	t.Helper()
	e := emptyEnv(t)
	e.lean = !FullMatrix() && !slices.Contains(needs, FullSchemas)
	e.startKCP(generation, needs)
	if slices.Contains(needs, PrivateCluster) {
		e.Cluster = e.NewPrivateCluster()
	} else {
		server, giveBack, err := run.servers.BorrowCluster()
		Must(t, err)
		t.Cleanup(giveBack)
		e.Cluster = &Cluster{Client: e.NewClient(server.Admin), Server: server}
	}
	// Registered before any syncer's cleanup, so it runs after they have stopped.
	t.Cleanup(e.cleanUp)
	e.Location = e.NewWorkspaceOn("root")
	return e
}

// NewPrivateEnv starts a kcp with these flags and a cluster, for a test that must run alone.
func NewPrivateEnv(t *testing.T, generation servers.Generation, kcpFlags ...string) *Env {
	t.Helper()
	e := emptyEnv(t)
	e.ownKCP(servers.StartKCPWith(t.Context(), servers.KCPConfig{Generation: generation, Dir: filepath.Join(e.Dir, "kcp"), Flags: kcpFlags}))
	e.Cluster = e.NewPrivateCluster()
	e.Location = e.NewWorkspaceOn("root")
	return e
}

// NewNodeEnv starts a kcp, and a cluster whose node is real and has these image archives. It needs a network namespace of its own.
func NewNodeEnv(t *testing.T, images ...string) *Env {
	t.Helper()
	Must(t, servers.SetUpNodeNetwork(t.Context()))
	e := emptyEnv(t)
	e.Cluster = e.startCluster(func(ctx context.Context, dir string) (*servers.Cluster, error) {
		return servers.StartRealCluster(ctx, dir, images...)
	})
	e.ownKCP(servers.StartKCPWith(t.Context(), servers.KCPConfig{Generation: servers.Current, Dir: filepath.Join(e.Dir, "kcp"), Host: servers.NodeGateway}))
	e.Location = e.NewWorkspace()
	return e
}

func emptyEnv(t *testing.T) *Env {
	t.Helper()
	e := &Env{t: t, Dir: filepath.Join(run.dir, strings.ReplaceAll(t.Name(), "/", "-")+"-"+rand.String(3))}
	Must(t, os.MkdirAll(e.Dir, 0o700))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("Logs are in", e.Dir)
		}
	})
	return e
}

func (e *Env) startKCP(generation servers.Generation, needs []Need) {
	e.t.Helper()
	dir := filepath.Join(e.Dir, "kcp")
	switch {
	case slices.Contains(needs, TwoShards):
		if generation != servers.Current {
			e.t.Fatal("TwoShards needs OnCurrentKCP")
		}
		e.ownKCP(servers.StartShardedKCP(e.t.Context(), dir))
	case slices.Contains(needs, OldestKCP):
		e.ownKCP(servers.StartKCPWith(e.t.Context(), servers.KCPConfig{Generation: generation, Dir: dir, Program: servers.OldestKCP()}))
	case slices.Contains(needs, PrivateKCP):
		e.ownKCP(servers.StartDefaultKCP(e.t.Context(), generation, dir))
	default:
		k, giveBack, err := run.servers.BorrowKCP(generation)
		Must(e.t, err)
		e.KCP = k
		e.t.Cleanup(func() {
			if err := k.Shards[0].Ended(); err != nil {
				e.t.Errorf("the shared kcp: %v", err)
			}
			giveBack()
		})
	}
}

func (e *Env) ownKCP(k *servers.KCP, err error) {
	e.t.Helper()
	Must(e.t, err)
	e.KCP = k
	e.privateKCP = true
	e.t.Cleanup(e.KCP.Close)
}

// WithNewLocation returns a view of the same servers with another location workspace.
func (e *Env) WithNewLocation() *Env {
	e.t.Helper()
	other := &Env{KCP: e.KCP, Cluster: e.Cluster, Dir: e.Dir, t: e.t, privateKCP: e.privateKCP, lean: e.lean}
	e.t.Cleanup(other.cleanUp)
	other.Location = other.NewWorkspaceOn("root")
	return other
}

// IsV011 reports whether kcp is of the generation that places workloads itself.
func (e *Env) IsV011() bool { return e.KCP.Generation == servers.V011 }

// KCPIsAtLeast reports whether kcp is that release, such as v0.29.0, or a later one.
func (e *Env) KCPIsAtLeast(release string) bool {
	e.t.Helper()
	info, err := e.Location.Kube.Discovery().ServerVersion()
	Must(e.t, err)
	_, running, _ := strings.Cut(info.GitVersion, "+kcp-")
	return version.MustParseGeneric(running).AtLeast(version.MustParseGeneric(release))
}

// Unique returns a name that no other test uses.
func (e *Env) Unique(prefix string) string { return prefix + "-" + rand.String(8) }

// UniqueGroup returns an API group that no other test uses, for a CRD in the shared cluster.
func (e *Env) UniqueGroup() string { return e.Unique("g") + ".example.com" }
