package framework

import (
	"context"
	"path/filepath"

	"github.com/syncer/syncer/test/framework/servers"
)

// ManualPod, as a label or annotation with the value "true", keeps the
// simulated node from writing a pod's status, so that a test can.
const ManualPod = servers.ManualPod

// Cluster is a physical cluster.
type Cluster struct {
	*Client
	// Server.APIServer may be stopped only if the cluster is private.
	Server *servers.Cluster

	private bool
}

// NewPrivateCluster starts another control plane, for this test alone.
func (e *Env) NewPrivateCluster() *Cluster {
	e.t.Helper()
	return e.startCluster(servers.StartCluster)
}

// NewOldCluster is NewPrivateCluster with an older Kubernetes.
func (e *Env) NewOldCluster() *Cluster {
	e.t.Helper()
	return e.startCluster(servers.StartOldCluster)
}

func (e *Env) startCluster(start func(context.Context, string) (*servers.Cluster, error)) *Cluster {
	e.t.Helper()
	server, err := start(e.t.Context(), filepath.Join(e.Dir, e.Unique("cluster")))
	Must(e.t, err)
	e.t.Cleanup(server.Close)
	return &Cluster{Client: e.NewClient(server.Admin), Server: server, private: true}
}

// Install applies YAML, such as a CRD, and deletes its objects when the test ends.
func (c *Cluster) Install(yaml string) {
	c.t.Helper()
	c.Apply(yaml)
	if c.private {
		return
	}
	c.t.Cleanup(func() {
		args := []string{"delete", "--ignore-not-found", "--wait=false", "-f", "-"}
		if result := c.Run(Command{Path: servers.KubeTool("kubectl"), Args: args, Stdin: yaml}); result.Err != nil {
			c.t.Logf("cleaning up: %v", result.Err)
		}
	})
}
