//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const brokenAPIService = `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: kube-system, name: no-such-service}
`

// One cluster has a really broken API group and the other has none. Both import and sync.
func TestUnrelatedBrokenGroupInOneOfTwoClusters(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		broken := env.NewPrivateCluster()
		broken.Apply(brokenAPIService)
		framework.Eventually(t, "discovery is partial", func() error {
			if _, _, err := broken.Kube.Discovery().ServerGroupsAndResources(); err == nil {
				return fmt.Errorf("it is whole")
			}
			return nil
		})
		var scenes []*scene
		for name, cluster := range map[string]*framework.Cluster{"broken": broken, "healthy": env.Cluster} {
			s := prepareScene(t, env, sceneOptions{target: framework.TargetOptions{Name: name, Cluster: cluster, Labels: []string{"name=" + name}}})
			s.bindFlags = selectTarget(t, env, name)
			s.syncer.Start()
			scenes = append(scenes, s)
		}
		for _, s := range scenes {
			s.tenant = s.newTenant()
			s.up("default").create(deployments, deploymentYAML("web", 1))
		}
		for _, s := range scenes {
			s.up("default").await(deployments, "web", "{.status.readyReplicas}", "1")
			s.down("default").require(deployments, "web", "{.status.readyReplicas}", "1")
			s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
		}
	})
}

// side picks one of a syncer's proxies, and the discovery requests on it that belong to syncing.
type side struct {
	name      string
	proxy     func(*framework.Syncer) *proxy.Proxy
	discovery proxy.Match
}

var sides = []side{
	{"upstream", func(s *framework.Syncer) *proxy.Proxy { return s.Upstream }, proxy.Match{Discovery: true, Virtual: true}},
	{"downstream", func(s *framework.Syncer) *proxy.Proxy { return s.Downstream }, proxy.Match{Discovery: true}},
}

// One start meets each failure in turn, and whole-server discovery, which one broken group makes fail, never works.
func TestFailingDiscoveryIsWaitedFor(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--sweep-grace=1s"}}})
		var faults []*proxy.Fault
		for _, side := range sides {
			faults = append(faults, side.proxy(s.syncer).Add(proxy.Rule{Match: proxy.Match{Discovery: true}, Action: proxy.Status(500)}))
			side.proxy(s.syncer).Add(proxy.Rule{Action: proxy.Status(503), Match: proxy.Match{Discovery: true, Where: func(r proxy.Request) bool {
				return side.name == "upstream" && strings.HasSuffix(r.Path, "/apis") || r.Group == "policy" || r.Group == "rbac.authorization.k8s.io"
			}}})
		}
		s.act("kcp is away", startWithoutKCP)
		for i, side := range sides {
			s.act("all discovery "+side.name, func(s *scene) { staysAliveAndUnready(s, faults[i]) })
		}
		s.tenant = s.newTenant()
		s.up("default").create(deployments, deploymentYAML("web", 1))
		s.up("default").await(deployments, "web", "{.status.readyReplicas}", "1")
		s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
		for _, side := range sides {
			s.act("a wanted group "+side.name, func(s *scene) { failingGroupWaitsAlone(s, side) })
		}
		s.syncer.Stop()
		s.requireNoDeletes()
		if deletes := s.syncer.Upstream.Requests(proxy.Match{Verb: "delete", Resource: "apiresourceimports"}); len(deletes) > 0 {
			t.Errorf("stopping sent %v", deletes)
		}
	}, framework.EarlyStart)
}

func startWithoutKCP(s *scene) {
	s.syncer.Upstream.Refuse()
	s.syncer.Start()
	s.awaitUnready("connection refused")
	framework.Consistently(s.t, 5*time.Second, "it stays alive", func() error {
		_, err := s.syncer.Get("/healthz")
		return err
	})
	if count := strings.Count(s.syncer.Log(), "connection refused"); count != 1 {
		s.t.Errorf("the outage was logged %d times, want once", count)
	}
	framework.Must(s.t, s.syncer.Upstream.Accept())
}

func staysAliveAndUnready(s *scene, fault *proxy.Fault) {
	awaitFaultHits(s.t, fault, 1)
	s.awaitUnready("cannot")
	framework.Consistently(s.t, 8*time.Second, "it is alive and not ready", func() error {
		if _, err := s.syncer.Readyz(); err == nil {
			return fmt.Errorf("it is ready")
		}
		_, err := s.syncer.Get("/healthz")
		return err
	})
	fault.Remove()
}

func failingGroupWaitsAlone(s *scene, side side) {
	up, down, location := s.up("default"), s.down("default"), place{s.t, s.env.Location.Client, ""}
	importsBefore := location.uids(imports)

	s.syncer.Stop()
	apps := side.discovery
	apps.Group = "apps"
	fault := side.proxy(s.syncer).Add(proxy.Rule{Match: apps, Action: proxy.Status(503)})
	s.syncer.Start()
	up.create(deployments, deploymentYAML(side.name, 1))
	up.create(services, serviceYAML(side.name, "ClusterIP"))
	down.awaitObject(services, side.name)
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "deployments.apps")
	framework.Consistently(s.t, 5*time.Second, "the kind waits", down.lacks(deployments, side.name))
	location.requireSame(importsBefore, imports)

	fault.Remove()
	up.await(deployments, side.name, "{.status.readyReplicas}", "1")
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
	s.syncer.AwaitReady()
}

func TestKindThatTheClusterLacksIsUnsupported(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		kind := newCustomKind(env)
		s := newScene(t, env, sceneOptions{resources: []string{kind.name()}})
		if c := s.target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionFalse, kind.name()); c.Reason != "Unsupported" {
			t.Errorf("the reason is %q, want Unsupported", c.Reason)
		}
		up, down, widgets := s.up("default"), s.down("default"), kind.GroupVersionResource
		up.create(deployments, deploymentYAML("web", 1))
		up.await(deployments, "web", "{.status.readyReplicas}", "1")

		env.Cluster.Install(kind.crdYAML())
		up.awaitAPI(widgets)
		up.create(widgets, kind.objectYAML("w", "{size: 1}"))
		down.awaitObject(widgets, "w")

		// With its CRD gone the copy is gone too, so the source must not stick.
		env.Cluster.Kubectl("delete", "crd", kind.name())
		up.awaitText(widgets, "w", syncError, "does not serve this kind")
		up.delete(widgets, "w")
		up.awaitGone(widgets, "w")
	})
}
