//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestEventsAreRefusedOnOldKCP(t *testing.T) { framework.OnV011(t, requireEventsAreRefused) }

// requireEventsAreRefused is for a kcp before v0.29, which a claim on Events would overload.
func requireEventsAreRefused(t *testing.T, env *framework.Env) {
	pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o - --relay-events", "needs kcp v0.29 or later", "+kcp-v0.")
	pluginRefuses(t, env.Location.Client, "bind root:any --events", "needs kcp v0.29 or later")
	s := prepareScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--relay-events"}}})
	s.syncer.Start()
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "+kcp-v0.")
}

func TestEventsAreRelayedToThoseWhoAccept(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		if !env.KCPIsAtLeast("v0.29.0") {
			requireEventsAreRefused(t, env)
			return
		}
		s := newScene(t, env, sceneOptions{resources: []string{"pods"}, target: framework.TargetOptions{Flags: []string{"--relay-events"}}})
		c := newCheck(s, "shop")
		c.up.create(deployments, deploymentYAML("unheard", 1))
		c.up.await(deployments, "unheard", "{.status.readyReplicas}", "1")
		s.awaitQuiet()
		if writes := s.syncer.Upstream.Requests(proxy.Match{Resource: "events", Writes: true}); len(writes) > 0 {
			t.Errorf("without the tenant's consent the syncer sent %v", writes)
		}

		s.tenant.Bind("--events")
		pod, _ := runMirroredPod(c, "web")
		c.awaitOutput("describe deployment web", "ScalingReplicaSet", "SuccessfulCreate")
		c.awaitOutput("describe pod "+pod.GetName(), "Successfully assigned shop/"+pod.GetName())
		event := c.up.list(eventsAPI)[0].GetName()
		c.down.patch(eventsAPI, event, `{"count":7}`)
		c.up.await(eventsAPI, event, "{.count}", "7")
		c.up.awaitCount(eventsAPI, "unheard", 0)
	})
}
