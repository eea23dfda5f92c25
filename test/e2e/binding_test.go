//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

var (
	apiBindings = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apibindings"}
	sampleKinds = []schema.GroupVersionResource{deployments, configMaps, secrets}
	// eagerSweep deletes whatever it may within seconds, so that a wrong suspicion shows.
	eagerSweep = framework.SyncerOptions{Flags: []string{
		"--sweep-grace=1s", "--downstream-namespace-clean-delay=0s", "--deletion-budget=1000", "--deletion-budget-percent=100",
	}}
)

// runSample puts one object of each of sampleKinds into a new namespace, and returns its two sides.
func (s *scene) runSample(tenant *framework.Workspace, namespace string) (up, down place) {
	s.t.Helper()
	place{s.t, tenant.Client, ""}.create(namespaces, namespaceYAML(namespace))
	up, down = place{s.t, tenant.Client, namespace}, s.downOf(tenant, namespace)
	up.create(deployments, deploymentYAML("web", 1))
	up.create(configMaps, configMapYAML("settings", "blue"))
	up.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: me}}`)
	up.await(deployments, "web", "{.status.readyReplicas}", "1")
	down.awaitObject(configMaps, "settings")
	down.awaitObject(secrets, "login")
	return up, down
}

// requireSpared gives an eager sweep the time to delete something.
func requireSpared(s *scene) {
	s.t.Helper()
	framework.Consistently(s.t, 10*time.Second, "nothing is deleted", func() error {
		if deletes := s.syncer.Downstream.Requests(proxy.Match{Verb: "delete"}); len(deletes) > 0 {
			return fmt.Errorf("the syncer sent %v", deletes)
		}
		return nil
	})
}

// requireFollows checks that edits come down and status goes up.
func requireFollows(up, down place, replicas int) {
	up.t.Helper()
	up.patch(configMaps, "settings", fmt.Sprintf(`{"data":{"key":"%d"}}`, replicas))
	up.patch(deployments, "web", fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas))
	down.await(configMaps, "settings", "{.data.key}", fmt.Sprint(replicas))
	up.await(deployments, "web", "{.status.readyReplicas}", fmt.Sprint(replicas))
}

func TestWithdrawnClaimDeletesNothing(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{syncer: eagerSweep})
		up, down := s.runSample(s.tenant, "shop")
		before := down.uids(sampleKinds...)
		accept := func(resources ...string) {
			var claims []map[string]any
			for _, resource := range []string{"namespaces", "configmaps", "secrets", "serviceaccounts"} {
				state := map[bool]string{true: "Accepted", false: "Rejected"}[slices.Contains(resources, resource)]
				claims = append(claims, map[string]any{"resource": resource, "all": true, "state": state})
			}
			data, _ := json.Marshal(claims)
			s.up("").patch(apiBindings, workload.ExportName, `{"spec":{"permissionClaims":`+string(data)+`}}`)
		}

		s.act("a claim for some objects", func(s *scene) { requirePartialClaimIsTold(s, s.up("shop")) })
		accept("namespaces", "serviceaccounts")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "claim on configmaps, secrets")
		up.awaitText(deployments, "web", syncError, "claim on secrets")
		requireSpared(s)
		accept()
		up.awaitText(deployments, "web", syncError, "claim on namespaces")
		s.syncer.Restart()
		s.syncer.AwaitReady()
		requireSpared(s)

		s.tenant.Bind()
		requireFollows(up, down, 2)
		up.await(deployments, "web", syncError, "")
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		down.requireSame(before, sampleKinds...)
		s.requireNoDeletes()
	})
}

// requirePartialClaimIsTold narrows the claim on Secrets in each way that this kcp offers, and ends with the claim whole.
func requirePartialClaimIsTold(s *scene, up place) {
	bindings, narrowed := apiBindings, map[string]string{"only for some of them": `"resourceSelector":[{"name":"other"}]`}
	if s.env.KCPIsAtLeast("v0.29.0") {
		bindings.Version, narrowed = "v1alpha2", map[string]string{
			`labelled "shared=true"`:                 `"verbs":["*"],"selector":{"matchLabels":{"shared":"true"}}`,
			`the verbs "get,list", and not with "*"`: `"verbs":["get","list"],"selector":{"matchAll":true}`,
		}
	}
	up.create(deployments, workloadYAML("Deployment", "reader", `{automountServiceAccountToken: false, containers: [{name: app, image: app, envFrom: [{secretRef: {name: later}}]}]}`))
	edit := func(patch string) {
		_, err := s.up("").api(bindings).Patch(s.t.Context(), workload.ExportName, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
		framework.Must(s.t, err)
	}
	for gap, fields := range narrowed {
		names, _ := s.up("").field(bindings, workload.ExportName, "{.spec.permissionClaims[*].resource}")
		edit(fmt.Sprintf(`[{"op":"remove","path":"/spec/permissionClaims/%d"}]`, slices.Index(strings.Fields(names), "secrets")))
		edit(`[{"op":"add","path":"/spec/permissionClaims/-","value":{"resource":"secrets","state":"Accepted",` + fields + `}}]`)
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, gap)
		up.awaitText(deployments, "reader", syncError, gap+", so secrets/later is not synced")
		requireSpared(s)
	}
	s.tenant.Bind()
	up.await(deployments, "reader", syncError, "")
}

func TestFirstTenantComesAndLastGoes(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{noDeployments: true, syncer: eagerSweep})
		s.syncedNow("default", secrets, `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: me}}`)
		if log := s.syncer.Log(); strings.Contains(strings.ToLower(log), "forbidden") {
			t.Errorf("the first binding was met with an error:\n%s", log)
		}

		if env.KCPIsAtLeast("v0.29.0") {
			requireNewestVersionIsWritten(s)
		}

		s.syncer.Stop()
		s.up("").delete(apiBindings, workload.ExportName)
		s.up("").awaitGone(apiBindings, workload.ExportName)
		s.syncer.Start()
		namespace := s.down("default").namespace
		framework.Eventually(t, "the copies are removed, by themselves or on approval", func() error {
			if s.target.Get().Condition(workload.ConditionDeletionsAllowed).Reason == "ShardUnlisted" {
				env.Location.Plugin("held-deletions", s.target.Name, "--approve")
			}
			return s.down("").lacks(namespaces, namespace)()
		})
	})
}

// requireNewestVersionIsWritten adds a claim and an API to an export, which must keep what only v1alpha2 can say.
func requireNewestVersionIsWritten(s *scene) {
	const exports = "apiexports.v1alpha2.apis.kcp.io"
	location := s.env.Location
	location.Kubectl("patch", exports, workload.ExportName, "--type=json",
		`--patch=[{"op":"add","path":"/spec/permissionClaims/0/defaultSelector","value":{"matchAll":true}}]`)
	s.env.Register(framework.TargetOptions{Resources: []string{"poddisruptionbudgets"}, Flags: []string{"--relay-events"}})
	s.syncer.Options.Flags = append(slices.Clone(s.syncer.Options.Flags), "--resources=poddisruptionbudgets.policy")
	s.syncer.Restart()
	apiAwaitField(s.t, location.Client, "default", exports+"/"+workload.ExportName,
		`{.spec.resources[?(@.group=="policy")].name} {..defaultSelector} {..permissionClaims[4].resource}`, `poddisruptionbudgets {"matchAll":true} events`)
	location.Kubectl("patch", "apiexports.v1alpha1.apis.kcp.io", workload.ExportName, "--dry-run=server", "--type=merge", `--patch={"metadata":{"labels":{"by":"older"}}}`)
}

func TestLostEndpointOrExportDeletesNothing(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		options := eagerSweep
		options.SeparateVirtualProxy = true
		s := newScene(t, env, sceneOptions{syncer: options})
		up, down := s.runSample(s.tenant, "shop")
		before, virtual := down.uids(sampleKinds...), s.syncer.Virtual[s.tenant.Shard.Name]

		// The virtual workspace restarts: first it is away, and then it has no routes yet.
		virtual.Refuse()
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, s.tenant.Shard.URL)
		starting := virtual.Add(proxy.Rule{Action: proxy.PlainNotFound()})
		framework.Must(t, virtual.Accept())
		requireSpared(s)
		starting.Remove()
		requireFollows(up, down, 2)

		reads := proxy.Match{Group: apiExports.Group, Where: func(r proxy.Request) bool { return r.Verb == "list" || r.Verb == "get" }}
		unlisted := s.syncer.Upstream.Add(proxy.Rule{Match: reads, Action: proxy.Rewrite(withoutEndpoint(virtual.URL(), s.tenant.Shard.URL))})
		s.syncer.Restart()
		s.target.AwaitCondition(workload.ConditionDeletionsAllowed, corev1.ConditionFalse, "no longer lists")
		requireSpared(s)
		unlisted.Remove()
		s.syncer.Upstream.CutWatches(proxy.Match{Group: apiExports.Group})
		requireFollows(up, down, 3)

		env.Location.Kubectl("delete", "apiexport", workload.ExportName)
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "APIExport kubernetes does not exist")
		requireSpared(s)
		env.Register(framework.TargetOptions{Lean: true})
		up.awaitAPI(deployments)
		requireFollows(up, down, 4)
		down.requireSame(before, sampleKinds...)
		s.requireNoDeletes()
	}, framework.EarlyStart)
}

// withoutEndpoint takes a shard out of the endpoints that an export and its slice list.
func withoutEndpoint(urls ...string) func(proxy.Request, []byte) []byte {
	return func(_ proxy.Request, body []byte) []byte {
		for _, url := range urls {
			entry := `\{"url":"` + regexp.QuoteMeta(url) + `/[^"]*"\}`
			body = regexp.MustCompile(entry+`,|,?`+entry).ReplaceAll(body, nil)
		}
		return body
	}
}

func TestDeletionsFinishAndTakeTheirCopies(t *testing.T) {
	t.Parallel()
	for name, down := range map[string]bool{"syncer running": false, "syncer down": true} {
		t.Run(name, func(t *testing.T) {
			framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) { testDeletionsFinish(t, env, down) })
		})
	}
}

func testDeletionsFinish(t *testing.T, env *framework.Env, syncerDown bool) {
	// Ordinary deletions need no budget. A ConfigMap that goes unseen is the one suspicion.
	budget := map[bool]string{false: "0", true: "1"}[syncerDown]
	if syncerDown && env.KCPIsAtLeast("v0.32.0") {
		budget = "2" // A deleted workspace's binding goes last, so nothing shows why its idle namespace's authority went.
	}
	s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--sweep-grace=1s", "--downstream-namespace-clean-delay=0s", "--deletion-budget=" + budget}}})
	unbound, deleted, root := s.newTenant(), s.newTenant(), place{t, env.Root(), ""}
	kept, keptCopies := s.runSample(s.tenant, "kept")
	_, ofNamespace := s.runSample(s.tenant, "shop")
	_, ofBinding := s.runSample(unbound, "shop")
	_, ofWorkspace := s.runSample(deleted, "shop")
	s.awaitQuiet()

	if syncerDown {
		s.syncer.Stop()
	}
	kept.delete(configMaps, "settings")
	s.up("").delete(namespaces, "shop")
	place{t, unbound.Client, ""}.delete(apiBindings, workload.ExportName)
	root.delete(servers.Workspaces, deleted.Name)
	if syncerDown {
		s.up("shop").awaitGone(configMaps, "settings")
		place{t, unbound.Client, "shop"}.awaitText(deployments, "web", "{.metadata.deletionTimestamp}", "T")
		s.syncer.Start()
	}

	s.up("").awaitGone(namespaces, "shop")
	place{t, unbound.Client, ""}.awaitGone(apiBindings, workload.ExportName)
	root.awaitGone(servers.Workspaces, deleted.Name)
	keptCopies.awaitGone(configMaps, "settings")
	for _, copies := range []place{ofNamespace, ofBinding, ofWorkspace} {
		s.down("").awaitGone(namespaces, copies.namespace)
	}
	keptCopies.require(deployments, "web", "{.status.readyReplicas}", "1")
	keptCopies.get(secrets, "login")
	place{t, unbound.Client, "shop"}.require(configMaps, "settings", "{.data.key}", "blue")
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
	s.syncer.AwaitReady()
}

func TestEachShardIsServedAndFailsAlone(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		options := eagerSweep
		options.SeparateVirtualProxy = true
		s := prepareScene(t, env, sceneOptions{syncer: options})
		if entry := s.target.Manifest.Kubeconfig.Clusters["kcp-shards"]; entry == nil || !bytes.Equal(entry.CertificateAuthorityData, []byte(env.KCP.Shards[0].CA)) {
			t.Error("the syncer's kubeconfig lacks the shards' authority")
		}
		s.syncer.Start()
		s.syncer.AwaitReady()
		s.tenant = env.NewWorkspaceOn("root")
		s.tenant.Bind()
		requireSliceIsGivenAPath(s)
		far, shard := env.NewWorkspaceOn("shard-1"), env.KCP.Shards[1]
		far.Bind()
		nearUp, nearDown := s.runSample(s.tenant, "shop")
		farUp, farDown := s.runSample(far, "shop")
		before, farProxy := farDown.uids(sampleKinds...), s.syncer.Virtual[shard.Name]
		if len(farProxy.Requests(proxy.Match{Cluster: far.Cluster, Writes: true})) == 0 {
			t.Error("the second shard's own endpoint was not used")
		}

		shard.Stop()
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, shard.URL)
		requireFollows(nearUp, nearDown, 2)
		s.syncer.Restart()
		s.runSample(s.tenant, "new")
		requireSpared(s)

		framework.Must(t, shard.Start(t.Context()))
		farUp.awaitAPI(deployments)
		requireFollows(farUp, farDown, 2)
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		farDown.requireSame(before, sampleKinds...)
		s.requireNoDeletes()

		refused := farProxy.Add(proxy.Rule{Action: proxy.Status(401)})
		farProxy.CutWatches(proxy.Match{})
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "TokenRequest")
		refused.Remove()
		farUp.delete(deployments, "web")
		farUp.awaitGone(deployments, "web")
		if env.KCPIsAtLeast("v0.29.0") {
			s.act("the front proxy maps streams", func(s *scene) { frontProxyMapsStreams(s, far) })
		}
	}, framework.TwoShards, framework.EarlyStart)
}

// requireSliceIsGivenAPath starts from the slice that an earlier plugin made, to which kcp adds no shard.
func requireSliceIsGivenAPath(s *scene) {
	location := place{s.t, s.env.Location.Client, ""}
	endpointSlices := apiExports.GroupVersion().WithResource("apiexportendpointslices")
	blind := &unstructured.Unstructured{}
	framework.Must(s.t, blind.UnmarshalJSON([]byte(
		`{"apiVersion":"apis.kcp.io/v1alpha1","kind":"APIExportEndpointSlice","metadata":{"name":"kubernetes"},"spec":{"export":{"name":"kubernetes"}}}`)))
	framework.Eventually(s.t, "ours comes before the one that newer kcp makes", func() error {
		location.delete(endpointSlices, workload.ExportName)
		_, err := location.api(endpointSlices).Create(s.t.Context(), blind, metav1.CreateOptions{})
		return err
	})
	s.env.Register(framework.TargetOptions{Lean: true})
	location.require(endpointSlices, workload.ExportName, "{.spec.export.path}", s.env.Location.Path)
}

func TestForgedMarkersReachNothing(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		west, reserved := f.join("west", env.Cluster), f.join("reserved", env.Cluster)
		env.Location.Plugin("cordon", "west")
		f.bind()
		victim := f.tenant
		_, victimDown := reserved.runSample(victim, "shop")
		stolen, victimCopy := f.placement("shop"), victimDown.get(deployments, "web")
		env.Location.Plugin("uncordon", "west")
		env.Location.Plugin("cordon", "reserved")
		reserved.awaitQuiet()
		since := time.Now()

		// Everything is copied from the victim's real objects, as if it had leaked.
		f.bind()
		locator := workload.Locator{SyncTarget: reserved.target.Identity, Cluster: victim.Cluster, Namespace: "shop"}.String()
		forged, err := json.Marshal(map[string]map[string]string{
			"labels": {
				workload.LabelStatePrefix + reserved.target.Key(): workload.StateSync, workload.LabelTarget: reserved.target.Key(),
				workload.LabelTenant: reserved.target.TenantID(victim.Cluster),
			},
			"annotations": {
				reserved.target.PlacementAnnotation(): workload.Placement{Target: stolen.Target, Next: stolen.Target}.String(),
				workload.AnnotationLocator:            locator, workload.AnnotationCluster: victim.Cluster,
				workload.AnnotationHoldPrefix + west.target.Key(): "for ever",
				workload.AnnotationSource:                         victimCopy.GetAnnotations()[workload.AnnotationSource],
			},
		})
		framework.Must(t, err)
		up, down := west.runSample(f.tenant, "shop")
		up.patch(deployments, "web", `{"metadata":`+string(forged)+`,"spec":{"replicas":2}}`)
		up.patch(deployments, "web", `{"metadata":{"finalizers":["`+west.target.Finalizer()+`","`+reserved.target.Finalizer()+`"]}}`)
		up.patch(configMaps, "settings", `{"metadata":`+string(forged)+`,"data":{"key":"forged"}}`)
		f.up("").patch(namespaces, "shop", `{"metadata":`+string(forged)+`}`)
		f.tenant.Apply(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"kube-system",`+string(forged[1:])+`}`, "--server-side")
		f.up("kube-system").create(configMaps, configMapYAML("settings", "forged"))

		f.await("shop", "west", "")
		down.await(configMaps, "settings", "{.data.key}", "forged")
		up.await(deployments, "web", "{.status.readyReplicas}", "2")
		down.require(deployments, "web", `{.metadata.labels.internal\.workload\.kcp\.io/cluster}{.metadata.labels.kcp\.io/tenant-id}`, west.target.Key())
		west.down("").require(namespaces, down.namespace, `{.metadata.labels.kcp\.io/tenant-id}`, west.target.TenantID(f.tenant.Cluster))
		up.delete(configMaps, "settings")
		up.delete(deployments, "web")
		up.awaitGone(deployments, "web")
		down.awaitGone(configMaps, "settings")

		untouched := errors.Join(victimDown.has(configMaps, "settings", "{.data.key}", "blue")(), victimDown.has(deployments, "web", "{.spec.replicas}", "1")())
		framework.Must(t, untouched)
		for _, request := range reserved.syncer.Downstream.Requests(proxy.Match{Writes: true, Since: since}) {
			if request.Resource != "leases" {
				t.Errorf("the target that the tenant was not given sent %v", request)
			}
		}
		for _, s := range f.members {
			if writes := s.syncer.Upstream.Requests(proxy.Match{Writes: true, Since: since, Cluster: victim.Cluster}); len(writes) > 0 {
				t.Errorf("the victim's workspace got %v", writes)
			}
		}
	})
}
