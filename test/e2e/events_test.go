//go:build e2e

package e2e

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// claimVersion has the syncer's kcp give that release as its version.
func claimVersion(s *scene, release string) {
	s.syncer.Upstream.Add(proxy.Rule{
		Match:  proxy.Match{Where: func(r proxy.Request) bool { return strings.HasSuffix(r.Path, "/version") }},
		Action: proxy.Respond(200, `{"gitVersion":"v1.33.0+kcp-`+release+`"}`),
	})
}

func TestEventsAreRefusedOnOldKCP(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o - --relay-events", "needs kcp v0.29 or later", "kcp-v0.11.0")
		pluginRefuses(t, env.Location.Client, "bind root:any --events", "needs kcp v0.29 or later")
		s := prepareScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--relay-events"}}})
		s.syncer.Start()
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "kcp-v0.11.0")
	})
}

// The pinned kcp overloads itself once a tenant accepts the claim on Events. So no tenant does here:
// the proxy shows the syncer a later release and a binding that accepts it, and the writes are real.
func TestEventsAreRelayedToThoseWhoAccept(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{resources: []string{"pods"}, syncer: framework.SyncerOptions{Flags: []string{"--relay-events"}}})
		env.Location.Kubectl("patch", "apiexports.v1alpha1.apis.kcp.io", workload.ExportName, "--type=json",
			`--patch=[{"op":"add","path":"/spec/permissionClaims/-","value":{"resource":"events","all":true}}]`)
		s.syncer.Start()
		s.tenant = s.newTenant()
		c := newCheck(s, "shop")
		claimVersion(s, "v0.29.0")
		s.syncer.Restart()
		c.up.create(deployments, deploymentYAML("unheard", 1))
		c.up.await(deployments, "unheard", "{.status.readyReplicas}", "1")
		s.awaitQuiet()
		if writes := s.syncer.Upstream.Requests(proxy.Match{Resource: "events", Writes: true}); len(writes) > 0 {
			t.Errorf("without the tenant's consent the syncer sent %v", writes)
		}

		s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "apibindings", Verb: "list"}, Action: proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(`"permissionClaims":[`), []byte(`"permissionClaims":[{"resource":"events","all":true,"state":"Accepted"},`))
		})})
		s.syncer.Restart()
		s.syncer.AwaitReady()
		pod, _ := runMirroredPod(c, "web")
		c.awaitOutput("describe deployment web", "ScalingReplicaSet", "SuccessfulCreate")
		c.awaitOutput("describe pod "+pod.GetName(), "Successfully assigned shop/"+pod.GetName())
		checkRepeatUpdatesItsEvent(c)
		c.up.awaitCount(eventsAPI, "unheard", 0)
	})
}

// checkRepeatUpdatesItsEvent has the proxy show the Event too, which kcp hides from us without the claim.
func checkRepeatUpdatesItsEvent(c check) {
	event := c.up.list(eventsAPI)[0]
	body, err := event.MarshalJSON()
	framework.Must(c.t, err)
	match := proxy.Match{Resource: "events", Name: event.GetName()}
	c.syncer.Upstream.Add(proxy.Rule{Match: match, Action: proxy.Respond(200, string(body))})
	c.down.patch(eventsAPI, event.GetName(), `{"count":7}`)
	match.Verb, match.Where = "patch", func(r proxy.Request) bool { return bytes.Contains(r.Body, []byte(`"count":7`)) }
	framework.Eventually(c.t, "the Event's count is raised", func() error {
		if len(c.syncer.Upstream.Requests(match)) == 0 {
			return errors.New("no such patch was sent")
		}
		return nil
	})
}
