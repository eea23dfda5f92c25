//go:build e2e && oldest

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

func TestNewerKCPRestartsNothing(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{resources: []string{"pods"}, syncer: eagerSweep})
		up, down := s.runSample(s.tenant, "shop")
		_, idle := s.runSample(s.tenant, "idle")
		kinds := append([]schema.GroupVersionResource{replicaSets, pods}, sampleKinds...)
		before, idleBefore := down.uids(kinds...), idle.uids(kinds...)

		framework.Must(t, env.KCP.Upgrade(t.Context()))
		if !env.KCPIsAtLeast("v0.27.0") {
			t.Fatal("kcp is no newer than it was; unset KCP_BIN")
		}
		up.awaitAPI(deployments)
		requireFollows(up, down, 2)
		env.Register(framework.TargetOptions{Lean: true, Resources: []string{"pods"}})
		s.tenant.Bind()
		s.runSample(s.newTenant(), "new")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		s.requireQuietRestart()

		down.requireSame(before, kinds...)
		idle.requireSame(idleBefore, kinds...)
		idle.require(deployments, "web", "{.metadata.generation}", "1")
		s.requireNoDeletes()
	}, framework.OldestKCP)
}
