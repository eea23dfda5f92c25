package framework

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/test/framework/launch"
	"github.com/syncer/syncer/test/framework/pki"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

// terminationGrace is a pod's default grace period.
const terminationGrace = 30 * time.Second

// SyncerOptions says how to run a syncer. The zero value runs ours as the manifest has it.
type SyncerOptions struct {
	// Stock runs kcp v0.11's own syncer.
	Stock bool
	// Program is another build of our syncer, such as an earlier release's.
	Program string
	// Flags follow the manifest's arguments, and so override them.
	Flags []string
	// HTTP1 turns HTTP/2 off in the proxies.
	HTTP1 bool
	// SeparateVirtualProxy gives each shard's virtual workspace traffic a proxy of its own.
	SeparateVirtualProxy bool
	// Authority, if set, signs the proxies in the place of a new one.
	Authority *pki.Authority
}

// Syncer is one replica of a target's syncer, with a proxy on each side.
type Syncer struct {
	// Options may be changed between a stop and the next Start.
	Options SyncerOptions
	// Upstream carries all traffic to kcp, and Downstream all to the cluster.
	Upstream, Downstream *proxy.Proxy
	// Virtual carries the traffic to each shard's virtual workspaces, by shard
	// name. That is Upstream, unless asked otherwise.
	Virtual map[string]*proxy.Proxy
	// Pod names the replica and its two kubeconfig files.
	Pod launch.Pod

	t       *testing.T
	target  *Target
	dir     string
	address string
	// shardAuthority signs the proxies in Virtual. It is not Upstream's where the real shards' is not the front proxy's.
	shardAuthority *pki.Authority
	process        atomic.Pointer[process.Process]
}

// StartSyncer starts a syncer. Call it again for a second replica.
func (t *Target) StartSyncer(options SyncerOptions) *Syncer {
	t.env.t.Helper()
	s := t.NewSyncer(options)
	s.Start()
	return s
}

// NewSyncer prepares a syncer, so that faults can be in place before its Start.
func (t *Target) NewSyncer(options SyncerOptions) *Syncer {
	t.env.t.Helper()
	name := t.env.Unique("syncer-" + t.Name)
	s := &Syncer{Options: options, t: t.env.t, target: t, dir: filepath.Join(t.env.Dir, name)}
	s.Pod = launch.Pod{Name: name, UpstreamKubeconfig: s.file("kcp.kubeconfig"), DownstreamKubeconfig: s.file("cluster.kubeconfig")}
	Must(s.t, os.MkdirAll(s.dir, 0o700))
	ports, err := process.FreePorts(1)
	Must(s.t, err)
	s.address = "127.0.0.1:" + ports[0]
	s.startProxies()
	s.writeKubeconfigs()
	s.t.Cleanup(func() {
		s.Kill()
		s.failOnDataRace()
		if s.t.Failed() {
			s.t.Logf("%s closes with:\n%s", s.file("syncer.log"), process.Tail(s.file("syncer.log"), 25))
		}
	})
	return s
}

// failOnDataRace reports the first race that a syncer built with -race has logged.
func (s *Syncer) failOnDataRace() {
	log, _ := os.ReadFile(s.file("syncer.log")) // A syncer that never started has none.
	if _, report, found := strings.Cut(string(log), "WARNING: DATA RACE"); found {
		report, _, _ = strings.Cut(report, "==================")
		s.t.Errorf("%s reports a data race:%s", s.file("syncer.log"), report)
	}
}

func (s *Syncer) file(name string) string { return filepath.Join(s.dir, name) }

func (s *Syncer) startProxies() {
	fresh, err := pki.NewAuthority()
	Must(s.t, err)
	authority := cmp.Or(s.Options.Authority, fresh)
	kcp, cluster := s.target.env.KCP, s.target.Cluster.Access
	s.Upstream = s.startProxy("upstream", proxy.Config{Backend: kcp.Admin.URL, BackendCA: kcp.Admin.CA, Authority: authority})
	s.Downstream = s.startProxy("downstream", proxy.Config{Backend: cluster.URL, BackendCA: cluster.CA, Authority: authority})
	if env := s.target.env; env.lean && env.IsV011() {
		s.Downstream.Add(blankDescriptions)
	} else if env.lean {
		s.Downstream.Add(trimSchemas)
	}
	if s.shardAuthority = authority; len(kcp.Shards) > 1 {
		s.shardAuthority, err = pki.NewAuthority()
		Must(s.t, err)
	}
	s.Virtual = map[string]*proxy.Proxy{}
	for _, shard := range kcp.Shards {
		s.Virtual[shard.Name] = s.Upstream
		if s.Options.SeparateVirtualProxy {
			s.Virtual[shard.Name] = s.startProxy("virtual-"+shard.Name, proxy.Config{Backend: shard.URL, BackendCA: []byte(shard.CA), Authority: s.shardAuthority})
			s.Upstream.Advertise(s.Virtual[shard.Name])
		} else if shard.URL != kcp.Admin.URL {
			Must(s.t, s.Upstream.Mount(shard.Name, shard.URL, []byte(shard.CA)))
		}
	}
}

func (s *Syncer) startProxy(name string, config proxy.Config) *proxy.Proxy {
	config.HTTP1 = s.Options.HTTP1
	p, err := proxy.Start(config)
	Must(s.t, err)
	s.t.Cleanup(func() {
		p.Close()
		var log strings.Builder
		for _, request := range p.Requests(proxy.Match{}) {
			fmt.Fprintln(&log, request)
		}
		Must(s.t, os.WriteFile(s.file(name+"-requests.log"), []byte(log.String()), 0o600))
	})
	return p
}

func (s *Syncer) writeKubeconfigs() {
	upstream := s.target.Manifest.Kubeconfig.DeepCopy()
	for name, cluster := range upstream.Clusters {
		if name == kube.GatewayContext {
			continue
		}
		if name == kube.ShardsCluster {
			cluster.CertificateAuthorityData = s.shardAuthority.PEM
			continue
		}
		cluster.Server = strings.Replace(cluster.Server, s.target.env.KCP.Admin.URL, s.Upstream.URL(), 1)
		// The front proxy's authority stays, since pods that go past our proxy learn it only from here.
		if len(s.target.env.KCP.Shards) == 1 {
			cluster.CertificateAuthorityData = nil
		}
		cluster.CertificateAuthorityData = kube.JoinCAs(s.Upstream.CA(), cluster.CertificateAuthorityData)
	}
	Must(s.t, servers.WriteKubeconfig(upstream, s.Pod.UpstreamKubeconfig))
	token, err := s.target.Manifest.Token(s.t.Context(), s.target.Cluster.Kube)
	Must(s.t, err)
	downstream := servers.Access{URL: s.Downstream.URL(), CA: s.Downstream.CA(), Token: token}
	Must(s.t, downstream.WriteKubeconfig(s.Pod.DownstreamKubeconfig))
}

// EditKubeconfig rewrites one of the files named in Pod, in one step.
func (s *Syncer) EditKubeconfig(file string, edit func(*clientcmdapi.Cluster, *clientcmdapi.AuthInfo)) {
	s.t.Helper()
	config, err := clientcmd.LoadFromFile(file)
	Must(s.t, err)
	current := config.Contexts[config.CurrentContext]
	edit(config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo])
	Must(s.t, servers.WriteKubeconfig(config, file))
}

// BypassDownstreamProxy has the syncer reach the cluster itself, for streams that the proxy would slow or hold up.
func (s *Syncer) BypassDownstreamProxy() {
	s.EditKubeconfig(s.Pod.DownstreamKubeconfig, func(cluster *clientcmdapi.Cluster, _ *clientcmdapi.AuthInfo) {
		cluster.Server, cluster.CertificateAuthorityData = s.target.Cluster.Access.URL, s.target.Cluster.Access.CA
	})
}

// SyncerProgram is bin/syncer, or the build that SYNCER_BIN names.
func SyncerProgram() string {
	if file := os.Getenv("SYNCER_BIN"); file != "" {
		return servers.FromRoot(file)
	}
	return servers.Path("bin", "syncer")
}

// Start starts the process, and does not wait for it to be ready.
func (s *Syncer) Start() {
	s.t.Helper()
	if s.Running() {
		s.t.Fatal("the syncer is running already")
	}
	path, args := servers.StockTool("syncer"), s.target.Manifest.Args(s.Pod)
	if !s.Options.Stock {
		path, args = cmp.Or(s.Options.Program, SyncerProgram()), append(args, "--listen-address="+s.address)
	}
	started, err := process.Start(process.Config{
		Path: path, Args: append(args, s.Options.Flags...), Env: append(s.target.Manifest.Env(s.Pod), lazyGC()...), Log: s.file("syncer.log"),
	})
	Must(s.t, err)
	s.process.Store(started)
}

// Stop sends SIGTERM and requires a clean exit within a pod's grace period.
func (s *Syncer) Stop() {
	s.t.Helper()
	if err := s.Process().Terminate(terminationGrace); err != nil {
		s.t.Fatalf("stopping the syncer: %v", err)
	}
}

// Kill sends SIGKILL and waits for the end. Any goroutine may call it, such as a proxy's hook.
func (s *Syncer) Kill() { s.Process().Kill() }

// Restart stops the syncer cleanly if it runs, and starts it again.
func (s *Syncer) Restart() {
	s.t.Helper()
	if s.Running() {
		s.Stop()
	}
	s.Start()
}

// Running reports whether the process is there.
func (s *Syncer) Running() bool { return s.Process().Running() }

// Process returns the latest process, for other signals, its ID or its exit status.
func (s *Syncer) Process() *process.Process { return s.process.Load() }

// Log returns the output of every run so far.
func (s *Syncer) Log() string {
	s.t.Helper()
	data, err := os.ReadFile(s.file("syncer.log"))
	Must(s.t, err)
	return string(data)
}

// Get fetches /healthz, /readyz or /metrics. The body is returned whatever the
// status, and any status but 200 is an error too.
func (s *Syncer) Get(path string) (string, error) {
	client := http.Client{Timeout: Patience}
	response, err := client.Get("http://" + s.address + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// Readyz returns the text of /readyz, and an error unless the syncer is ready.
func (s *Syncer) Readyz() (string, error) { return s.Get("/readyz") }

// AwaitReady waits until /readyz succeeds.
func (s *Syncer) AwaitReady() {
	s.t.Helper()
	Eventually(s.t, "the syncer is ready", func() error {
		if !s.Running() {
			s.t.Fatal("the syncer is not running")
		}
		_, err := s.Readyz()
		return err
	})
}

// lazyGC lets a syncer collect garbage as seldom as the tests do, except in the full matrix.
func lazyGC() []string {
	if FullMatrix() {
		return nil
	}
	return []string{"GOGC=" + os.Getenv("GOGC")}
}
