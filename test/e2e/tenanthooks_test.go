//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
	"github.com/syncer/syncer/test/tenanthooks"
)

func TestTenantsWebhooksAreCalled(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f, gateway := newFleet(t, env), env.StartGateway(1)
		f.syncFlags = gateway.SyncFlags()
		west, east := f.join("west", env.Cluster, "pods", "replicasets"), f.join("east", env.Cluster, "pods", "replicasets")
		f.bind("--selector=name=west", "--timeout=280s")
		hooks := &tenanthooks.Scene{T: t, Env: env, Target: west.target, Owner: f.tenant, Other: env.NewTenant("--selector=name=west")}
		hooks.Install()
		hooks.CheckInstalled()
		requireHooksNeedTheirOwnToken(west, gateway)
		requireEmptyAPIServices(t, f.tenant)
		// Its exit status is about the Deployment whose pods the webhook refuses.
		requireTexts(t, f.tenant.RunPlugin("doctor").Stdout, "it is called through the gateway")

		pluginSays(t, f.tenant.Client, "bind "+env.Location.Path+" --webhooks=false")
		hooks.AwaitRefused(tenanthooks.ConfigMap(""), "bind --webhooks")
		hooks.AwaitSeen(hooks.Deployment("one", "", ""), "")
		requireTexts(t, f.tenant.RunPlugin("doctor").Stdout, "unless the location may point it at the gateway")
		f.tenant.Bind("--webhooks")

		f.up("").annotate(namespaces, tenanthooks.Namespace, workload.AnnotationSelector+"=name=east")
		hooks.AwaitServer(east.target)
		west.down(tenanthooks.Namespace).awaitGone(services, "hooks")
		hooks.AwaitSeen(tenanthooks.ConfigMap(""), tenanthooks.Watched)
		hooks.AwaitSeen(hooks.Deployment("one", "", ""), tenanthooks.Watched)

		hooks.CheckBrokenAndUninstalled()
		requireBindWithoutAPIServices(t, f.tenant, env.Location.Path)
	}, framework.EarlyStart)
}

func requireHooksNeedTheirOwnToken(s *scene, gateway *servers.Gateway) {
	hook := route.Hook{Sort: route.Mutating, Workspace: s.tenant.Cluster, Object: "hooks", Name: "mutate.example.com"}
	stranger := servers.Access{URL: gateway.Replicas[0].URL, CA: gateway.Authority.PEM}
	guessed := route.Pass{Key: s.target.Key(), Token: "guessed"}.For(hook)
	if answer := ask(s.t, stranger, http.MethodPost, route.AdmissionPath([]route.Pass{guessed})); !strings.HasPrefix(answer, "403") {
		s.t.Errorf("a stranger's call of a webhook gets %s", answer)
	}
}

func requireEmptyAPIServices(t *testing.T, tenant *framework.Workspace) {
	listed := tenant.Kubectl("get", "apiservices", "-o", "name")
	const manifest = `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}, spec: {group: example.com}}`
	made := tenant.Run(framework.Command{Path: servers.KubeTool("kubectl"), Args: []string{"create", "--validate=false", "-f", "-"}, Stdin: manifest})
	if listed != "" || !strings.Contains(made.Stderr, "no API aggregation") {
		t.Errorf("the APIServices are %q, and a new one gets %+v", listed, made)
	}
}

func requireBindWithoutAPIServices(t *testing.T, tenant *framework.Workspace, location string) {
	tenant.Kubectl("delete", "crd", "apiservices.apiregistration.k8s.io")
	tenant.Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: rivals.apiregistration.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
  spec: {group: apiregistration.k8s.io, scope: Cluster, names: {plural: rivals, kind: APIService},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, "--validate=false")
	tenant.Kubectl("wait", "crd/rivals.apiregistration.k8s.io", "--for=jsonpath={.status.acceptedNames.kind}=APIService", "--timeout=2m")
	bound := tenant.RunPlugin("bind", location)
	framework.Must(t, bound.Err)
	requireTexts(t, bound.Stderr, "CA injector will not start", "already in use")
}
