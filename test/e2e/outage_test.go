//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const outageObjects = 50

func TestOutageRemovesNothing(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, _ := newAuditedScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: hastySweep, SeparateVirtualProxy: true}})
		up, down := s.up("default"), s.down("default")
		for i := range outageObjects {
			up.create(configMaps, configMapYAML(fmt.Sprint("item-", i), "blue"))
		}
		s.syncedNow("default", deployments, deploymentYAML("web", 1))
		s.syncedNow("default", services, serviceYAML("doomed", "ClusterIP"))
		down.awaitCount(configMaps, "item-", outageObjects)
		s.act("the advertised URL refuses", advertisedURLRefuses)
		s.act("the cluster throttles", clusterThrottles)
		s.act("kcp is cut off", kcpIsCutOff)
	}, framework.EarlyStart)
}

func requireAliveAndUnready(s *scene, period time.Duration) {
	s.t.Helper()
	framework.Consistently(s.t, period, "it is alive and not ready", func() error {
		if body, err := s.syncer.Readyz(); err == nil {
			return fmt.Errorf("/readyz says %s", body)
		}
		_, err := s.syncer.Get("/healthz")
		return err
	})
}

func advertisedURLRefuses(s *scene) {
	virtual := s.syncer.Virtual[s.tenant.Shard.Name]
	s.syncer.Stop()
	virtual.Refuse()
	s.syncer.Start()
	s.awaitUnready(virtual.URL())
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "connection refused")
	s.up("default").patch(configMaps, "item-0", `{"data":{"key":"advertised"}}`)
	requireAliveAndUnready(s, 5*time.Second)
	framework.Eventually(s.t, "the proxy has its port again", virtual.Accept)
	s.down("default").await(configMaps, "item-0", "{.data.key}", "advertised")
	s.syncer.AwaitReady()
	s.requireNoDeletes()
}

// clusterThrottles requires one probe for each Retry-After, however many objects wait.
func clusterThrottles(s *scene) {
	const retryAfter = 4 * time.Second
	writes := proxy.Match{Resource: "configmaps", Writes: true}
	fault := s.syncer.Downstream.Add(proxy.Rule{Match: writes, Action: proxy.TooManyRequests(int(retryAfter.Seconds()))})
	for i := range outageObjects {
		s.up("default").patch(configMaps, fmt.Sprint("item-", i), `{"data":{"key":"throttled"}}`)
	}
	framework.Eventually(s.t, "every object waits", func() error {
		parked, err := sampleOf(s.syncer, `kcp_syncer_parked_keys{side="downstream"}`)
		if err == nil && parked < outageObjects-1 {
			err = fmt.Errorf("%v are parked", parked)
		}
		return err
	})
	writes.Since = time.Now()
	awaitFaultHits(s.t, fault, fault.Hits()+3)
	probes := s.syncer.Downstream.Requests(writes)
	for i := 1; i < len(probes); i++ {
		if gap := probes[i].Time.Sub(probes[i-1].Time); gap < retryAfter {
			s.t.Fatalf("%v came %s after %v", probes[i], gap, probes[i-1])
		}
	}
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "too many requests")
	fault.Remove()
	s.down("default").awaitCount(configMaps, "item-", outageObjects, "{.data.key}", "throttled")
}

// kcpIsCutOff is one outage of over 90 s, which changes its face as it goes on.
func kcpIsCutOff(s *scene) {
	const phase = 19 * time.Second
	up, down := s.up("default"), s.down("default")
	before := down.uids(deployments, configMaps)
	proxies := []*proxy.Proxy{s.syncer.Upstream, s.syncer.Virtual[s.tenant.Shard.Name]}
	for _, p := range proxies {
		p.Refuse()
	}
	s.awaitUnready("cannot")
	up.patch(deployments, "web", setImage("app:2"))
	up.delete(services, "doomed")
	requireAliveAndUnready(s, phase)
	var faults []*proxy.Fault
	for _, answer := range []proxy.Action{proxy.Status(503), proxy.Status(401), proxy.Status(403), proxy.PlainNotFound()} {
		for _, p := range proxies {
			faults = append(faults, p.Add(proxy.Rule{Action: answer}))
			framework.Eventually(s.t, "the proxy has its port", p.Accept)
		}
		requireAliveAndUnready(s, phase)
	}
	evicted := "{.metadata.annotations." + strings.ReplaceAll(workload.AnnotationRemovalPrefix, ".", `\.`) + s.target.Key() + "}"
	if s.env.IsV011() {
		s.target.AwaitCondition(workload.ConditionReady, corev1.ConditionFalse, "")
		up.awaitText(deployments, "web", evicted, "Z")
	}

	// The hold must not depend on what the process remembers.
	s.syncer.Kill()
	for _, fault := range faults {
		fault.Remove()
	}
	s.syncer.Start()
	up.awaitGone(services, "doomed")
	down.await(deployments, "web", imageField, "app:2")
	up.awaitCount(configMaps, "item-", outageObjects, evicted, "")
	s.syncer.AwaitReady()
	s.awaitQuiet()
	if after := down.uids(deployments, configMaps); !maps.Equal(before, after) {
		s.t.Errorf("the copies were %v and are %v", before, after)
	}
	for _, request := range s.syncer.Downstream.Requests(proxy.Match{Verb: "delete"}) {
		if request.Name != "doomed" {
			s.t.Errorf("the syncer sent %v", request)
		}
	}
}
