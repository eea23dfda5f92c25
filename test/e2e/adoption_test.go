//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestStockManifestWorksWithOnlyTheImageChanged(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{target: framework.TargetOptions{StockPlugin: true}})
		s.syncer.Start()
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")
		s.tenant = env.NewWorkspace()
		s.tenant.StockPlugin("bind", "compute", env.Location.Path, "--timeout=2m")
		up, down := s.up("default"), s.down("default")
		up.awaitAPI(deployments)
		up.create(deployments, deploymentYAML("web", 1))
		up.await(deployments, "web", "{.status.availableReplicas}", "1")
		s.syncer.AwaitReady()
		up.delete(deployments, "web")
		up.awaitGone(deployments, "web")
		framework.Must(t, down.lacks(deployments, "web")())

		if count := strings.Count(s.syncer.Log(), "get, create, update on leases.coordination.k8s.io"); count != 1 {
			t.Errorf("the missing rule for leases was logged %d times, want once", count)
		}
		for _, side := range []*proxy.Proxy{s.syncer.Upstream, s.syncer.Downstream} {
			for _, request := range side.Requests(proxy.Match{Status: 403, Where: func(r proxy.Request) bool { return !r.Virtual }}) {
				t.Errorf("the stock RBAC does not allow %v", request)
			}
		}
	})
}

// stockWorkload has everything that the stock syncer rewrites in a pod spec.
const stockWorkload = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      initContainers: [{name: init, image: "init:1"}]
      containers:
      - name: app
        image: app:1
        env: [{name: COLOUR, value: blue}, {name: HERE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
        volumeMounts: [{name: settings, mountPath: /settings}]
      volumes: [{name: settings, configMap: {name: settings}}]
`

// newStockScene runs the stock plugin and syncer, with one tenant.
func newStockScene(t *testing.T, env *framework.Env) *scene {
	t.Helper()
	// The stock syncer's imports pass only against an export that was made from them.
	s := prepareScene(t, env, sceneOptions{
		target: framework.TargetOptions{StockPlugin: true, APIExports: []string{}, Resources: []string{"deployments.apps", "services"}},
		syncer: framework.SyncerOptions{Stock: true},
	})
	s.syncer.Start()
	s.target.AwaitCondition(workload.ConditionReady, corev1.ConditionTrue, "")
	s.tenant = env.NewWorkspace()
	s.tenant.StockPlugin("bind", "compute", env.Location.Path, "--apiexports="+env.Location.Path+":kubernetes", "--timeout=2m")
	return s
}

func TestStockInstallIsAdoptedInPlace(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newStockScene(t, env)
		up, down := s.up("default"), s.down("default")
		up.awaitAPI(deployments)
		up.awaitAPI(services)
		up.create(deployments, stockWorkload)
		up.create(deployments, deploymentYAML("doomed", 1))
		up.create(services, serviceYAML("web", "ClusterIP"))
		up.create(configMaps, configMapYAML("settings", "blue"))
		up.await(deployments, "web", "{.status.availableReplicas}", "1")
		up.await(deployments, "doomed", "{.status.availableReplicas}", "1")
		down.awaitObject(services, "web")
		down.awaitObject(configMaps, "settings")

		s.syncer.Kill()
		up.delete(deployments, "doomed")
		kinds := []schema.GroupVersionResource{deployments, services, configMaps, secrets}
		before, template := down.uids(kinds...), down.get(deployments, "web").Object["spec"]
		delete(before, "deployments/doomed")
		namespace := s.down("").get(namespaces, down.namespace).GetUID()
		s.syncer.Options.Stock = false
		s.syncer.Start()

		up.awaitGone(deployments, "doomed")
		down.awaitText(deployments, "web", "{.metadata.annotations}", workload.AnnotationSource)
		s.requireQuietRestart()
		if diff := cmp.Diff(before, down.uids(kinds...)); diff != "" {
			t.Errorf("adoption changed the copies (-stock +ours):\n%s", diff)
		}
		if diff := cmp.Diff(template, down.get(deployments, "web").Object["spec"]); diff != "" {
			t.Errorf("adoption rolled the Deployment (-stock +ours):\n%s", diff)
		}
		if all := s.target.DownstreamNamespaces(); len(all) != 1 || all[0].UID != namespace {
			t.Errorf("there are %d namespaces, want only the stock syncer's", len(all))
		}

		up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
		up.await(deployments, "web", "{.status.availableReplicas} {.status.observedGeneration}", "2 2")
		for _, kind := range []schema.GroupVersionResource{deployments, services} {
			up.delete(kind, "web")
			up.awaitGone(kind, "web")
			framework.Must(t, down.lacks(kind, "web")())
		}
	})
}
