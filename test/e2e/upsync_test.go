//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const tunnelGate = "--feature-gates=KCPSyncerTunnel=true"

func TestV011TunnelAndUpsyncWorkAsWithTheStockSyncer(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{resources: []string{"persistentvolumes"}, target: framework.TargetOptions{Flags: []string{tunnelGate}}})
		s.act("pods", podsAreUpsyncedAndServed)
		s.act("volumes", labelledVolumesAreUpsynced)
	}, framework.EarlyStart)
}

func podsAreUpsyncedAndServed(s *scene) {
	up, down, upsync := s.up("default"), s.down("default"), workload.LabelStatePrefix+s.target.Key()
	up.create(deployments, deploymentYAML("web", 1))
	pod := up.awaitLabelled(pods, "app=web,"+upsync+"=Upsync", 1)[0].GetName()
	up.await(pods, pod, "{.status.phase}", "Running")
	awaitAnswer(s.t, s.tenant.Access, "/api/v1/namespaces/default/pods/"+pod+"/log", servers.SimulatedLog)
	requireTexts(s.t, s.tenant.Kubectl("logs", "deployment/web"), servers.SimulatedLog)

	// The stock syncer would upsync and serve any pod that has its labels.
	down.create(pods, samePod)
	down.await(pods, "same", "{.status.phase}", "Running")
	s.syncer.Stop()
	forged := `{apiVersion: v1, kind: Pod, metadata: {name: same, finalizers: [example.com/held, ` + s.target.Finalizer() + `],
  labels: {` + upsync + `: Upsync}}, spec: {containers: [{name: app}]}}`
	access := syncerAccess(s.env, s.target).Access
	access.URL = strings.Replace(s.target.Get().Status.VirtualWorkspaces[0].SyncerURL, "/syncer/", "/upsyncer/", 1) + "/clusters/" + s.tenant.Cluster
	asStock := place{s.t, s.env.NewClient(access), "default"}
	asStock.create(pods, forged)
	// The stock syncer puts these on every pod template while the gate is on.
	_, err := down.api(deployments).Patch(s.t.Context(), "web", types.JSONPatchType, fmt.Appendf(nil,
		`[{"op":"add","path":"/spec/template/metadata/labels/%s","value":"Upsync"}]`, strings.ReplaceAll(upsync, "/", "~1")), metav1.PatchOptions{})
	framework.Must(s.t, err)
	s.syncer.Start()
	pod = down.awaitLabelled(pods, "app=web,"+upsync, 1)[0].GetName()
	awaitAnswer(s.t, s.tenant.Access, "/api/v1/namespaces/default/pods/"+pod+"/log", servers.SimulatedLog)
	requireTexts(s.t, ask(s.t, s.tenant.Access, http.MethodGet, sameLog), "404 ")
	up.awaitText(pods, "same", "{.metadata.deletionTimestamp}", "Z")
	up.require(pods, "same", "{.metadata.finalizers[*]}", "example.com/held")
	asStock.patch(pods, "same", `{"metadata":{"finalizers":null}}`)
	up.awaitGone(pods, "same")

	up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
	up.awaitLabelled(pods, "app=web", 2)
	down.awaitLabelled(pods, "app=web,"+upsync, 2)
	s.requireQuietRestart()
	up.delete(deployments, "web")
	up.awaitLabelled(pods, "app=web", 0)
}

func labelledVolumesAreUpsynced(s *scene) {
	volumes, up, down := schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumes"}, s.up(""), s.down("")
	shown, plain := s.env.Unique("shown"), s.env.Unique("plain")
	locator := workload.Locator{SyncTarget: s.target.Identity, Cluster: s.tenant.Cluster}
	for name, state := range map[string]string{shown: "Upsync", plain: "Other"} {
		down.create(volumes, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s, labels: {%s: %q, %s: %s}, annotations: {%s: %q}},
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, csi: {driver: example.com, volumeHandle: %[1]s}, claimRef: {namespace: %[8]s, name: data}}}`,
			name, workload.LabelTarget, s.target.Key(), workload.LabelStatePrefix+s.target.Key(), state, workload.AnnotationLocator, locator, s.down("default").namespace))
	}
	up.await(volumes, shown, "{.status.phase} {.spec.claimRef.namespace} {.spec.capacity.storage}", "Available default 1Mi")
	down.patch(volumes, shown, `{"spec":{"capacity":{"storage":"2Mi"}}}`)
	up.await(volumes, shown, "{.spec.capacity.storage}", "2Mi")
	framework.Must(s.t, up.lacks(volumes, plain)())
	down.delete(volumes, shown)
	down.delete(volumes, plain)
	up.awaitGone(volumes, shown)
}
