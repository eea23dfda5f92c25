//go:build e2e

package e2e

import (
	"bytes"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestEventsAreRefusedOnOldKCP(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o - --relay-events", "needs kcp v0.29 or later", "kcp-v0.11.0")
		pluginRefuses(t, env.Location.Client, "bind root:any --events", "needs kcp v0.29 or later")
		s := prepareScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--relay-events"}}})
		s.syncer.Start()
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "kcp-v0.11.0")
	})
}

func TestEventsAreRelayedToThoseWhoAccept(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s, accept := newEventsScene(t, env)
		c := newCheck(s, "shop")
		c.up.create(deployments, deploymentYAML("unheard", 1))
		c.up.await(deployments, "unheard", "{.status.readyReplicas}", "1")
		s.awaitQuiet()
		if writes := s.syncer.Upstream.Requests(proxy.Match{Resource: "events", Writes: true}); len(writes) > 0 {
			t.Errorf("without the tenant's consent the syncer sent %v", writes)
		}

		accept()
		pod, _ := runMirroredPod(c, "web")
		c.awaitOutput("describe deployment web", "ScalingReplicaSet", "SuccessfulCreate")
		c.awaitOutput("describe pod "+pod.GetName(), "Successfully assigned shop/"+pod.GetName())
		if env.KCPIsAtLeast("v0.29.0") { // An older one hides the Event from us, for want of the claim.
			event := c.up.list(eventsAPI)[0].GetName()
			c.down.patch(eventsAPI, event, `{"count":7}`)
			c.up.await(eventsAPI, event, "{.count}", "7")
		}
		c.up.awaitCount(eventsAPI, "unheard", 0)
	})
}

// newEventsScene also returns the tenant's way to accept the claim on Events. Before v0.29 that overloads kcp,
// so there the proxy shows the syncer a later release and a binding that accepts it. The writes are real.
func newEventsScene(t *testing.T, env *framework.Env) (s *scene, accept func()) {
	if env.KCPIsAtLeast("v0.29.0") {
		s = newScene(t, env, sceneOptions{resources: []string{"pods"}, target: framework.TargetOptions{Flags: []string{"--relay-events"}}})
		return s, func() { s.tenant.Bind("--events") }
	}
	s = prepareScene(t, env, sceneOptions{resources: []string{"pods"}, syncer: framework.SyncerOptions{Flags: []string{"--relay-events"}}})
	env.Location.Kubectl("patch", "apiexports.v1alpha1.apis.kcp.io", workload.ExportName, "--type=json",
		`--patch=[{"op":"add","path":"/spec/permissionClaims/-","value":{"resource":"events","all":true}}]`)
	s.syncer.Upstream.Add(proxy.Rule{
		Match:  proxy.Match{Where: func(r proxy.Request) bool { return strings.HasSuffix(r.Path, "/version") }},
		Action: proxy.Respond(200, `{"gitVersion":"v1.33.0+kcp-v0.29.0"}`),
	})
	s.syncer.Start()
	s.tenant = s.newTenant()
	return s, func() {
		s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "apibindings", Verb: "list"}, Action: proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(`"permissionClaims":[`), []byte(`"permissionClaims":[{"resource":"events","all":true,"state":"Accepted"},`))
		})})
		s.syncer.Restart()
		s.syncer.AwaitReady()
	}
}
