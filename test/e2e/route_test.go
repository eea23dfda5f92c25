//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// operatorInstall is what an operator's manifest usually holds.
const operatorInstall = `
{apiVersion: v1, kind: Namespace, metadata: {name: operator-system}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: controller, namespace: operator-system}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: controller, namespace: operator-system}, data: {key: value}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: operator-system}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: controller
      containers: [{name: manager, image: "controller:1"}]
---
apiVersion: v1
kind: Service
metadata: {name: metrics, namespace: operator-system}
spec: {type: LoadBalancer, selector: {app: controller}, ports: [{name: https, port: 8443}]}
`

func TestMissingRouteIsParkedAndRecovers(t *testing.T) {
	const waiting, window = 200, 30 * time.Second
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{})
		other := s.newTenant()
		s.down("default").awaitObject(configMaps, "kcp-root-ca.crt")
		s.syncer.AwaitReady()
		logged, cluster := s.syncer.Log(), s.tenant.Cluster
		faults := []*proxy.Fault{
			s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Cluster: cluster, Resource: "deployments", Writes: true}, Action: proxy.RouteNotFound()}),
			s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Cluster: cluster, Resource: "services", Subresource: "status"}, Action: proxy.PlainNotFound()}),
		}
		s.tenant.Apply(operatorInstall)
		up, down := s.up("operator-system"), s.down("operator-system")
		for i := range waiting {
			up.create(deployments, deploymentYAML(fmt.Sprint("waiting-", i), 0))
		}
		down.awaitObject(services, "metrics")
		down.patch(services, "metrics", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.7"}]}}}`, "status")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "deployments.apps in workspace "+cluster)
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "status of services in workspace "+cluster)

		steady := time.Now()
		up.create(configMaps, configMapYAML("unrelated", "value"))
		place{t, other.Client, "default"}.create(deployments, deploymentYAML("web", 1))
		down.awaitObject(configMaps, "unrelated")
		place{t, other.Client, "default"}.await(deployments, "web", "{.status.readyReplicas}", "1")
		framework.Consistently(t, window, "no copy exists before its finalizer", down.lacks(deployments, "controller"))
		requests := s.syncer.Upstream.Requests(proxy.Match{Cluster: cluster, Group: "apps", Since: steady})
		discoveries := s.syncer.Upstream.Requests(proxy.Match{Cluster: cluster, Group: "apps", Discovery: true, Since: steady})
		t.Logf("%d waiting objects cost %d requests in %s", waiting+1, len(requests), time.Since(steady).Round(time.Second))
		if len(requests) > int(time.Since(steady).Seconds()) || len(discoveries) == 0 {
			t.Errorf("sent %d requests, %d of them discovery: want at most one a second, and the mapping resolved again", len(requests), len(discoveries))
		}
		if lines := s.logLines(logged); len(lines) > 5 {
			t.Errorf("the outage logged %d lines:\n%s", len(lines), strings.Join(lines, "\n"))
		}

		for _, fault := range faults {
			fault.Remove()
		}
		up.await(deployments, "controller", "{.status.readyReplicas}", "1")
		up.await(services, "metrics", "{.status.loadBalancer.ingress[0].ip}", "192.0.2.7")
		up.awaitCount(deployments, "waiting-", waiting, "{.status.observedGeneration}", "1")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		s.requireNoDeletes()
	}, framework.EarlyStart)
}

// editDiscovery rewrites the resources that the virtual workspace lists for a group.
func editDiscovery(s *scene, group string, edit func(*metav1.APIResourceList)) *proxy.Fault {
	return s.syncer.Upstream.Add(proxy.Rule{
		Match: proxy.Match{Virtual: true, Discovery: true, Group: group},
		Action: proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
			var list metav1.APIResourceList
			if json.Unmarshal(body, &list) != nil || list.GroupVersion == "" {
				return body
			}
			edit(&list)
			edited, _ := json.Marshal(list)
			return edited
		}),
	})
}

// The kind really has no status subresource. The syncer is told at first that it has, as it was before the API went away.
func TestAPIReturnsWithoutAStatusSubresource(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		kind := newCustomKind(env)
		kind.noStatus = true
		env.Cluster.Install(kind.crdYAML())
		s := prepareScene(t, env, sceneOptions{noDeployments: true, resources: []string{kind.name()}})
		stale := editDiscovery(s, kind.Group, func(list *metav1.APIResourceList) {
			list.APIResources = append(list.APIResources, metav1.APIResource{Name: "widgets/status", Kind: "Widget", Namespaced: true})
		})
		s.syncer.Start()
		s.tenant = s.newTenant()
		up, down, widgets := s.up("default"), s.down("default"), kind.GroupVersionResource
		up.awaitAPI(widgets)
		up.create(widgets, kind.objectYAML("w", "{size: 1}"))
		down.awaitObject(widgets, "w")
		down.patch(widgets, "w", `{"status":{"phase":"Ready"}}`)
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, kind.name()+"/status")

		stale.Remove()
		up.await(widgets, "w", "{.status.phase}", "Ready")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		s.requireNoDeletes()
	})
}

// kcp v0.11 drops a status that is sent to the main resource, so the syncer must wait and say so.
func TestV011APIReturnsWithoutAStatusSubresource(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newRunningScene(t, env, sceneOptions{})
		faults := []*proxy.Fault{
			s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "deployments", Subresource: "status"}, Action: proxy.ObjectNotFound()}),
			editDiscovery(s, "apps", func(list *metav1.APIResourceList) {
				list.APIResources = slices.DeleteFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == "deployments/status" })
			}),
		}
		s.up("default").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		s.down("default").await(deployments, "web", "{.status.readyReplicas}", "2")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "deployments.apps/status")
		s.awaitQuiet()
		for _, fault := range faults {
			fault.Remove()
		}
		s.up("default").await(deployments, "web", "{.status.readyReplicas}", "2")
		s.requireNoDeletes()
	})
}

func TestAPIReturnsAtAnotherVersion(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		kind := newCustomKind(env)
		env.Cluster.Install(kind.crdYAML())
		env.Cluster.Kubectl("patch", "crd", kind.name(), "--type=json", "-p",
			`[{"op":"copy","from":"/spec/versions/0","path":"/spec/versions/-"},`+
				`{"op":"replace","path":"/spec/versions/1/name","value":"v2"},{"op":"replace","path":"/spec/versions/1/storage","value":false}]`)
		s := prepareScene(t, env, sceneOptions{noDeployments: true, resources: []string{kind.name()}})
		withdraw := func(version string) *proxy.Fault {
			return s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Group: kind.Group, Version: version}, Action: proxy.PlainNotFound()})
		}
		noV2 := withdraw("v2")
		s.syncer.Start()
		s.tenant = s.newTenant()
		up, down, widgets := s.up("default"), s.down("default"), kind.GroupVersionResource
		up.awaitAPI(widgets)
		up.create(widgets, kind.objectYAML("w", "{size: 1}"))
		uid := down.awaitObject(widgets, "w").GetUID()

		withdraw("v1")
		down.patch(widgets, "w", `{"status":{"phase":"Ready"}}`, "status")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, kind.name())
		noV2.Remove()
		up.await(widgets, "w", "{.status.phase}", "Ready")

		s.syncer.Upstream.CutWatches(proxy.Match{Group: kind.Group})
		up.patch(widgets, "w", `{"spec":{"size":2}}`)
		down.await(widgets, "w", "{.spec.size} {.metadata.uid}", "2 "+string(uid))
		up.delete(widgets, "w")
		up.awaitGone(widgets, "w")
		if len(s.syncer.Upstream.Requests(proxy.Match{Group: kind.Group, Version: "v2", Writes: true, Status: 200})) == 0 {
			t.Error("nothing was written at the new version")
		}
	})
}

// kcp v0.11 serves one version of a kind at a time, so the proxy plays the old one.
func TestV011APIReturnsAtAnotherVersion(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{})
		up, down := s.up("default"), s.down("default")
		s.syncer.Stop()
		rename := func(_ proxy.Request, body []byte) []byte {
			return bytes.ReplaceAll(bytes.ReplaceAll(body, []byte(`"apps/v1"`), []byte(`"apps/v1beta9"`)), []byte(`"version":"v1"`), []byte(`"version":"v1beta9"`))
		}
		inWorkspace := proxy.Match{Virtual: true, Cluster: s.tenant.Cluster, Group: "apps", Discovery: true}
		current, old := inWorkspace, inWorkspace
		current.Version, current.Discovery, old.Version = "v1", false, "v1beta9"
		faults := []*proxy.Fault{
			s.syncer.Upstream.Add(proxy.Rule{Match: inWorkspace, Action: proxy.Rewrite(rename)}),
			s.syncer.Upstream.Add(proxy.Rule{Match: current, Action: proxy.PlainNotFound()}),
			s.syncer.Upstream.Add(proxy.Rule{Match: old, Action: proxy.Respond(200,
				`{"kind":"APIResourceList","groupVersion":"apps/v1beta9","resources":[{"name":"deployments","kind":"Deployment","namespaced":true}]}`)}),
		}
		s.syncer.Start()
		up.create(deployments, deploymentYAML("web", 1))
		framework.Eventually(t, "the finalizer is sent to the old version", func() error {
			if len(s.syncer.Upstream.Requests(proxy.Match{Version: "v1beta9", Writes: true, Status: 404})) == 0 {
				return fmt.Errorf("not yet")
			}
			return nil
		})
		framework.Must(t, down.lacks(deployments, "web")())
		for _, fault := range faults {
			fault.Remove()
		}
		up.await(deployments, "web", "{.status.readyReplicas}", "1")
	})
}

var imports = schema.GroupVersionResource{Group: "apiresource.kcp.io", Version: "v1alpha1", Resource: "apiresourceimports"}

// An import that lacks a property makes kcp stop serving the API and mark every object for removal.
func TestV011ReallyWithdrawnAPIDeletesNothing(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{})
		s.tenant.Apply(operatorInstall)
		up, down, location := s.up("operator-system"), s.down("operator-system"), place{t, env.Location.Client, ""}
		up.await(deployments, "controller", "{.status.readyReplicas}", "1")
		down.awaitObject(services, "metrics")
		down.awaitObject(configMaps, "controller")
		kinds := []schema.GroupVersionResource{deployments, services, configMaps, secrets}
		before := down.uids(kinds...)

		// The importer would mend it at once.
		frozen := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: imports.Resource, Writes: true}, Action: proxy.Status(503)})
		location.patch(imports, "deployments."+s.target.Name+".v1.apps", `{"spec":{"openAPIV3Schema":{"properties":{"spec":{"properties":{"paused":null}}}}}}`)
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, "deployments.apps")
		removal := workload.AnnotationRemovalPrefix + s.target.Key()
		up.awaitText(configMaps, "controller", "{.metadata.annotations}", removal)
		framework.Consistently(t, 15*time.Second, "the copies stay", down.has(configMaps, "controller", "{.data.key}", "value"))

		frozen.Remove()
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")
		up.patch(deployments, "controller", `{"spec":{"replicas":2}}`)
		up.await(deployments, "controller", "{.status.readyReplicas}", "2")
		down.requireSame(before, kinds...)
		s.requireNoDeletes()
	})
}

func TestWithdrawnSchemaDeletesNothing(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--sweep-grace=1s"}}})
		up, location := s.up("default"), place{t, env.Location.Client, ""}
		up.create(deployments, deploymentYAML("web", 1))
		up.await(deployments, "web", "{.status.readyReplicas}", "1")

		frozen := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: apiExports.Resource, Writes: true}, Action: proxy.Status(503)})
		schemas, _, _ := unstructured.NestedStringSlice(location.get(apiExports, workload.ExportName).Object, "spec", "latestResourceSchemas")
		rest, _ := json.Marshal(slices.DeleteFunc(schemas, func(name string) bool { return strings.HasSuffix(name, ".deployments.apps") }))
		location.patch(apiExports, workload.ExportName, `{"spec":{"latestResourceSchemas":`+string(rest)+`}}`)
		s.target.AwaitCondition(workload.ConditionAPIsExported, corev1.ConditionFalse, "")
		framework.Consistently(t, 10*time.Second, "the copy stays", s.down("default").has(deployments, "web", "{.metadata.deletionTimestamp}", ""))

		frozen.Remove()
		up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
		up.await(deployments, "web", "{.status.readyReplicas}", "2")
		s.requireNoDeletes()
	}, framework.EarlyStart)
}

var apiExports = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexports"}
