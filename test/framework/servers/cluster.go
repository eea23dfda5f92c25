package servers

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/syncer/syncer/test/framework/process"
)

// Cluster is a Kubernetes control plane with one simulated node.
type Cluster struct {
	Admin Access `json:"admin"`
	// APIServer can be stopped and started while the rest keeps running.
	APIServer *Server `json:"-"`

	dir     string
	support []*Server
}

// StartCluster starts a control plane, with its data and logs in dir.
func StartCluster(ctx context.Context, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, "kube")
}

// StartOldCluster is StartCluster with an older Kubernetes.
func StartOldCluster(ctx context.Context, dir string) (*Cluster, error) {
	return startCluster(ctx, dir, "kube-old")
}

func startCluster(ctx context.Context, dir, tools string) (*Cluster, error) {
	creds, err := newCredentials(dir, "system:masters", loopback)
	if err != nil {
		return nil, err
	}
	ports, err := process.FreePorts(3)
	if err != nil {
		return nil, err
	}
	etcdURL := "http://127.0.0.1:" + ports[1]
	c := &Cluster{Admin: creds.admin(ports[0]), APIServer: newAPIServer(creds, ports[0], etcdURL), dir: dir}
	etcd := newEtcd(creds, etcdURL, "http://127.0.0.1:"+ports[2])
	controllers := []*Server{newControllerManager(creds), newScheduler(creds), newKwok(creds)}
	c.support = append(controllers, etcd)
	for _, s := range []*Server{c.APIServer, controllers[0], controllers[1]} {
		s.config.Path = Path("bin", "tools", tools, filepath.Base(s.config.Path))
	}
	if err := c.start(ctx, creds, etcd, controllers); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, creds *credentials, etcd *Server, controllers []*Server) error {
	if err := c.Admin.WriteKubeconfig(creds.file("admin.kubeconfig")); err != nil {
		return err
	}
	if err := writeFiles(c.dir, map[string][]byte{"kwok.yaml": kwokStages}); err != nil {
		return err
	}
	if err := startAll(ctx, etcd, c.APIServer); err != nil {
		return err
	}
	if err := addNode(ctx, c.Admin); err != nil {
		return err
	}
	controllers[0].ready = c.Admin.answers("/api/v1/namespaces/default/serviceaccounts/default")
	controllers[2].ready = nodeReady(c.Admin)
	return startAll(ctx, controllers...)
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

func newAPIServer(creds *credentials, port, etcdURL string) *Server {
	s := newKubeServer(creds, "kube-apiserver", creds.servingFlags(port), creds.authenticationFlags(), []string{
		"--etcd-servers=" + etcdURL, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--authorization-mode=RBAC", "--allow-privileged", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-signing-key-file=" + creds.file("signing.key"),
		"--enable-priority-and-fairness=false", "--profiling=false",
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
	// The simulated node sends no heartbeats, so nothing may wait for them.
	return newKubeServer(creds, "kube-controller-manager", controllerFlags(creds), creds.tokenControllerFlags(), []string{
		"--controllers=*,-node-lifecycle-controller", "--flex-volume-plugin-dir=" + creds.file("volume-plugins"),
	})
}

func newScheduler(creds *credentials) *Server {
	return newKubeServer(creds, "kube-scheduler", controllerFlags(creds))
}
