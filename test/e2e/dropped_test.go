//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

func TestDroppedKindIsAFaultOnlyWhileItHasCopies(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{})
		offer := func(resources string) {
			s.syncer.Stop()
			s.target = env.Register(framework.TargetOptions{Flags: []string{"--replace-resources", "--resources=" + resources}})
			s.syncer = s.target.StartSyncer(framework.SyncerOptions{})
		}
		s.up("default").awaitAPI(services)
		s.syncedNow("default", services, serviceYAML("held", "ClusterIP"))
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")

		offer("deployments")
		s.up("default").delete(services, "held")
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, "services is placed here: it cannot be watched")
		s.awaitUnready("services")
		s.up("default").require(services, "held", "{.metadata.finalizers[*]}", s.target.Finalizer())

		offer("deployments,services")
		s.up("default").awaitGone(services, "held")
		s.down("default").awaitGone(services, "held")

		offer("deployments")
		s.syncer.AwaitReady()
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, "the syncer was not given it")
		s.target.AwaitCondition(workload.ConditionAuthorized, corev1.ConditionTrue, "")
		s.syncedNow("default", deployments, deploymentYAML("web", 0))
	})
}
