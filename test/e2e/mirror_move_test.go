//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

func TestMirrorsAndLogsMoveWithTheirNamespace(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f, gateway := newFleet(t, env), env.StartGateway(1)
		f.syncFlags = gateway.SyncFlags()
		west, east := f.join("west", env.Cluster, "pods"), f.join("east", env.Cluster, "pods")
		f.bind("--selector=name=west", "--timeout=280s")
		f.run("shop")
		requireMirrorOn := func(s *scene) {
			t.Helper()
			pod := s.down("shop").awaitLabelled(pods, "app=web", 1)[0]
			f.up("shop").await(pods, pod.GetName(), `{.metadata.labels.workload\.kcp\.io/mirror} {.status.phase}`, s.target.Key()+" Running")
			f.up("shop").awaitLabelled(pods, "app=web", 1)
			awaitAnswer(t, gateway.Through(0, f.tenant.Access), "/api/v1/namespaces/shop/pods/"+pod.GetName()+"/log", servers.SimulatedLog)
			// Only the cluster that has the copy knows this.
			check{scene: s, up: f.up("shop"), down: s.down("shop")}.
				awaitVerdict(strings.ReplaceAll(deploymentYAML("web", 1), "{app: web}", "{app: moved}"), "field is immutable", true)
		}
		requireMirrorOn(west)
		f.up("").annotate(namespaces, "shop", workload.AnnotationSelector+"=name=east")
		f.tenant.Bind("--selector=")
		f.await("shop", "east", "")
		requireMirrorOn(east)

		// A syncer that has died cannot remove its own mirrors.
		east.syncer.Kill()
		f.up("").annotate(namespaces, "shop", workload.AnnotationSelector)
		env.Location.Plugin("drain", "east")
		f.await("shop", "west", "")
		requireMirrorOn(west)
		for _, s := range f.members {
			for _, request := range s.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Resource: "pods"}) {
				t.Errorf("a move restarted a pod: %v", request)
			}
		}
	}, framework.EarlyStart)
}
