package servers

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/syncer/syncer/test/framework/process"
)

// Cluster is a Kubernetes control plane with one node.
type Cluster struct {
	Admin Access `json:"admin"`
	// APIServer can be stopped and started while the rest keeps running.
	APIServer *Server `json:"-"`
	// Machine runs the node, if that is real.
	Machine *Server `json:"-"`

	// BulkLog is a file, and BulkAddress a free port, for the simulated node's BulkPod.
	BulkLog, BulkAddress string

	dir     string
	creds   *credentials
	support []*Server
}

// StartCluster starts a control plane and a simulated node, with their data and logs in dir.
func StartCluster(ctx context.Context, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, "kube")
}

// StartOldCluster is StartCluster with an older Kubernetes.
func StartOldCluster(ctx context.Context, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, "kube-old")
}

func startCluster(ctx context.Context, dir, tools string) (*Cluster, error) {
	c, err := startControlPlane(ctx, clusterConfig{dir: dir, tools: tools, host: loopback, apiServerFlags: []string{
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none",
	}})
	if err != nil {
		return nil, err
	}
	if err := c.startSimulatedNode(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

type clusterConfig struct {
	// tools is the folder of bin/tools that has the programs.
	dir, tools, host string
	apiServerFlags   []string
}

func startControlPlane(ctx context.Context, config clusterConfig) (*Cluster, error) {
	creds, err := newCredentials(config.dir, "system:masters", config.host)
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(3)
	if err != nil {
		return nil, err
	}
	etcdURL := "http://127.0.0.1:" + ports[1]
	c := &Cluster{Admin: creds.admin(ports[0]), APIServer: newAPIServer(creds, ports[0], etcdURL, config.apiServerFlags), dir: config.dir, creds: creds}
	etcd, manager, scheduler := newEtcd(creds, etcdURL, "http://127.0.0.1:"+ports[2]), newControllerManager(creds), newScheduler(creds)
	c.support = []*Server{manager, scheduler, etcd}
	for _, s := range []*Server{c.APIServer, manager, scheduler} {
		s.config.Path = Path("bin", "tools", config.tools, filepath.Base(s.config.Path))
	}
	manager.ready = c.Admin.answers("/api/v1/namespaces/default/serviceaccounts/default")

	err = c.Admin.WriteKubeconfig(creds.file("admin.kubeconfig"))
	if err == nil {
		err = startAll(ctx, etcd, c.APIServer)
	}
	if err == nil {
		err = startAll(ctx, manager, scheduler)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close stops the control plane for good, and leaves only its logs and certificates.
func (c *Cluster) Close() {
	c.APIServer.Stop()
	for _, s := range c.support {
		s.Stop()
	}
	removeData(c.dir)
}

func newKubeServer(creds *credentials, name string, args ...[]string) *Server {
	return &Server{config: process.Config{Path: KubeTool(name), Args: slices.Concat(args...), Log: creds.file(name + ".log")}}
}

func newEtcd(creds *credentials, clientURL, peerURL string) *Server {
	return newKubeServer(creds, "etcd", []string{
		"--data-dir=" + creds.file("etcd-data"), "--unsafe-no-fsync", "--logger=zap", "--log-level=warn",
		"--listen-client-urls=" + clientURL, "--advertise-client-urls=" + clientURL,
		"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=default=" + peerURL,
	})
}

func newAPIServer(creds *credentials, port, etcdURL string, flags []string) *Server {
	s := newKubeServer(creds, "kube-apiserver", creds.servingFlags(port), creds.authenticationFlags(), flags, []string{
		"--etcd-servers=" + etcdURL, "--advertise-address=" + creds.host, "--authorization-mode=RBAC", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-signing-key-file=" + creds.file("signing.key"),
		"--enable-priority-and-fairness=" + cmp.Or(os.Getenv(FairnessVariable), "false"), "--profiling=false", "--kubelet-preferred-address-types=InternalIP",
		// It taints a new node as not ready, and the controller that would lift that is off.
		"--disable-admission-plugins=TaintNodesByCondition",
		// With this gate on and conda-forge's etcd 3.4, every watch that names no resourceVersion fails.
		"--feature-gates=WatchList=false",
	})
	s.ready = creds.admin(port).answers("/readyz")
	return s
}

func controllerFlags(creds *credentials) []string {
	return []string{
		"--kubeconfig=" + creds.file("admin.kubeconfig"), "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=200", "--kube-api-burst=400",
	}
}

func newControllerManager(creds *credentials) *Server {
	// A simulated node sends no heartbeats, so nothing may wait for them.
	return newKubeServer(creds, "kube-controller-manager", controllerFlags(creds), creds.tokenControllerFlags(), []string{
		"--controllers=*,-node-lifecycle-controller", "--flex-volume-plugin-dir=" + creds.file("volume-plugins"),
	})
}

func newScheduler(creds *credentials) *Server {
	// The scheduler can miss that a new pod's claim has been bound, and would then look again only after five minutes.
	return newKubeServer(creds, "kube-scheduler", controllerFlags(creds), []string{"--pod-max-in-unschedulable-pods-duration=5s"})
}
