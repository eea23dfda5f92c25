//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

func TestExportKeepsStoredObjects(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		runAPIActs(t, env, sceneOptions{noDeployments: true},
			apiAct{"a new version", []apiVersion{{name: "v1", spec: apiSizeSpec}}, exportFollowsANewVersion},
			apiAct{"a restored export", []apiVersion{{name: "v1", spec: apiColourSpec}}, restoredExportHasLostFields},
		)
	})
}

func exportFollowsANewVersion(s *apiScene) {
	s.applyOnceServed("v1", "old", "size", "3")

	s.install(apiVersion{name: "v1", spec: apiSizeSpec}, apiVersion{name: "v2", spec: apiColourSpec})
	s.applyOnceServed("v2", "new", "colour", "blue")
	s.awaitCopy("widgets.v2."+s.group+"/new", "{.spec.colour}", "blue")
	for _, version := range []string{"v1", "v2"} {
		apiAwaitField(s.t, s.tenant.Client, "default", "widgets."+version+"."+s.group+"/old", "{.spec.size}", "3")
	}
}

func restoredExportHasLostFields(s *apiScene) {
	s.applyOnceServed("v1", "kept", "colour", "blue")

	s.env.Location.Kubectl("delete", "apiexport", workload.ExportName)
	s.target.AwaitCondition(workload.ConditionAPIsExported, corev1.ConditionFalse, "workload sync")
	s.install(apiVersion{name: "v1", spec: "properties: {size: {type: integer}, shape: {type: string}}"})
	s.env.Location.Plugin("sync", s.target.Name, "--syncer-image=example.com/syncer:test", "--resources="+s.widgets(), "--output-file=-")

	s.applyOnceServed("v1", "new", "shape", "round")
	apiAwaitField(s.t, s.tenant.Client, "default", s.widgets()+"/kept", "{.spec.colour}", "blue")
}

func TestTenantsOwnCRDBlocksNoOtherKind(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s, own, other := newScene(t, env, sceneOptions{noDeployments: true}), newCustomKind(env), newCustomKind(env)
		own.Group = "a" + own.Group // It is exported before the other.
		up := s.up("default")
		s.tenant.Apply(own.crdYAML())
		up.awaitAPI(own.GroupVersionResource)
		mine := up.create(own.GroupVersionResource, own.objectYAML("mine", "{}"))

		env.Cluster.Install(own.crdYAML() + "\n---\n" + other.crdYAML())
		s.syncer.Stop()
		s.target = env.Register(framework.TargetOptions{Resources: []string{own.name(), other.name()}})
		s.target.StartSyncer(framework.SyncerOptions{}).AwaitReady()
		up.awaitAPI(other.GroupVersionResource)
		up.create(other.GroupVersionResource, other.objectYAML("offered", "{}"))
		s.down("default").awaitObject(other.GroupVersionResource, "offered")
		up.requireUnreplaced(own.GroupVersionResource, mine)
		framework.Must(t, s.down("default").lacks(own.GroupVersionResource, "mine")())
	})
}

func TestExportIsWhatEveryClusterAccepts(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s, eastCluster := newAPIScene(t, env), env.NewPrivateCluster()
		s.withDeployments = true
		east := env.Register(framework.TargetOptions{Lean: true, Name: "east", Resources: []string{s.widgets()}, Cluster: eastCluster})
		east.StartSyncer(framework.SyncerOptions{})
		east.AwaitCondition(workload.ConditionAPIsExported, corev1.ConditionTrue, "")
		s.start(apiVersion{name: "v1", spec: "properties: {size: {type: integer}, west: {type: string}}"})
		east.AwaitCondition(workload.ConditionAPIsExported, corev1.ConditionFalse, "missing: east")

		eastCluster.Install(s.crd(apiVersion{name: "v1", spec: "properties: {size: {type: integer, maximum: 9}, east: {type: string}}"}))
		s.applyOnceServed("v1", "small", "size", "9")
		for spec, message := range map[string]string{"size: 10": "less than or equal to 9", "east: a": "unknown field", "west: a": "unknown field"} {
			if _, err := s.tenant.TryApply(s.widget("v1", "other", spec)); err == nil || !strings.Contains(err.Error(), message) {
				t.Errorf("%s: got %v, want %q", spec, err, message)
			}
		}
	})
}

func TestExportedDefaultsAndNullsAreValidInTheCluster(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{})
		target.StartSyncer(framework.SyncerOptions{})
		tenant := env.NewTenant()
		// As a Helm chart renders it when its values are empty.
		const pods = `
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}, annotations: null, creationTimestamp: null}
    spec:
      volumes: null
      initContainers: null
      containers: [{name: c, image: example.com/c, env: null, volumeMounts: null, resources: {limits: {cpu: 0.5}}}]`
		for _, test := range []struct{ kind, name, spec, path, want string }{
			{"Deployment", "plain", "", "{.spec.replicas} {.spec.strategy.type} {.spec.progressDeadlineSeconds}", "1 RollingUpdate 600"},
			{"Deployment", "recreate", "strategy: {type: Recreate}", "{.spec.strategy}", `{"type":"Recreate"}`},
			{"StatefulSet", "rolling", "", "{.spec.replicas} {.spec.updateStrategy.type}", "1 RollingUpdate"},
			{"StatefulSet", "manual", "updateStrategy: {type: OnDelete}", "{.spec.updateStrategy}", `{"type":"OnDelete"}`},
		} {
			tenant.Apply("apiVersion: apps/v1\nkind: "+test.kind+"\nmetadata: {name: "+test.name+"}\nspec:\n  "+test.spec+
				strings.ReplaceAll(pods, "NAME", test.name), "--server-side")
			object := test.kind + "/" + test.name
			apiAwaitField(t, tenant.Client, "default", object, test.path, test.want)
			apiAwaitField(t, env.Cluster.Client, target.DownstreamNamespace(tenant, "default"), object, test.path+" {..limits.cpu}", test.want+" 500m")
		}
	})
}
