//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestWorkloadGoesDownAndStatusComesBack(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		with, without, global := newCustomKind(env), newCustomKind(env), newCustomKind(env)
		without.noStatus, global.clusterScoped = true, true
		env.Cluster.Install(with.crdYAML() + "---" + without.crdYAML() + "---" + global.crdYAML())
		s := newScene(t, env, sceneOptions{
			resources: []string{with.name(), without.name(), global.name()},
			syncer:    framework.SyncerOptions{Flags: []string{"--downstream-namespace-clean-delay=1s"}},
		})
		s.act("status with or without a subresource", func(s *scene) { statusArrives(s, with, without) })
		s.act("a workload's life", workloadComesAndGoes)
		s.act("a cluster-scoped name is its first workspace's", func(s *scene) { firstWorkspaceOwnsTheName(s, global) })
		s.act("drain", drainRemovesCopies)
	}, framework.EarlyStart)
}

func workloadComesAndGoes(s *scene) {
	s.up("").create(namespaces, namespaceYAML("shop"))
	up, down := s.up("shop"), s.down("shop")
	up.create(deployments, deploymentYAML("web", 2))
	up.create(services, serviceYAML("web", "LoadBalancer"))
	up.create(configMaps, configMapYAML("settings", "blue"))
	up.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: hunter22}}`)

	up.await(deployments, "web", "{.status.availableReplicas} {.status.observedGeneration}", "2 1")
	up.require(deployments, "web", "{.metadata.finalizers[*]}", s.target.Finalizer())
	down.await(configMaps, "settings", "{.data.key}", "blue")
	down.await(secrets, "login", "{.data.password}", "aHVudGVyMjI=")
	down.awaitObject(configMaps, "kcp-root-ca.crt")
	down.awaitObject(services, "web")
	down.patch(services, "web", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.7"}]}}}`, "status")
	up.await(services, "web", "{.status.loadBalancer.ingress[0].ip}", "192.0.2.7")

	up.patch(deployments, "web", setImage("app:2"))
	up.patch(configMaps, "settings", `{"data":{"key":null,"other":"green"}}`)
	s.tenant.Kubectl("-n", "shop", "rollout", "status", "deployment/web", "--timeout=2m")
	down.require(deployments, "web", imageField, "app:2")
	down.await(configMaps, "settings", "{.data}", `{"other":"green"}`)
	for _, condition := range []string{workload.ConditionReady, workload.ConditionSyncing, workload.ConditionAPIsImported, workload.ConditionAuthorized} {
		s.target.AwaitCondition(condition, corev1.ConditionTrue, "")
	}
	s.requireQuietRestart()
	s.requireNoDeletes()

	up.delete(deployments, "web")
	up.delete(configMaps, "settings")
	up.awaitGone(deployments, "web")
	framework.Must(s.t, down.lacks(deployments, "web")())
	down.awaitGone(configMaps, "settings")
	s.up("").delete(namespaces, "shop")
	s.up("").awaitGone(namespaces, "shop")
	s.down("").awaitGone(namespaces, down.namespace)
	if log := s.syncer.Log(); strings.Contains(log, "\nE") || strings.Contains(log, "hunter22") {
		s.t.Errorf("a healthy run logged an error or a secret:\n%s", log)
	}
}

func TestCopiesAreRepairedAndKeptApart(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		kind := newCustomKind(env)
		env.Cluster.Install(kind.crdYAML())
		s := newScene(t, env, sceneOptions{resources: []string{kind.name()}})
		s.act("repair", func(s *scene) { copiesAreRepaired(s, kind) })
		s.act("observedGeneration", func(s *scene) { observedGenerationTellsTheTruth(s, kind) })
		s.act("equal names", equalNamesStayApart)
	})
}

func copiesAreRepaired(s *scene, kind customKind) {
	up, down, widgets := s.up("default"), s.down("default"), kind.GroupVersionResource
	up.awaitAPI(widgets)
	up.create(deployments, deploymentYAML("web", 1))
	service := up.create(services, serviceYAML("web", "ClusterIP"))
	up.create(configMaps, configMapYAML("settings", "blue"))
	up.create(widgets, kind.objectYAML("w", "{size: 1}"))
	down.awaitObject(deployments, "web")
	down.awaitObject(services, "web")
	down.awaitObject(configMaps, "settings")
	down.awaitObject(widgets, "w")

	down.patch(deployments, "web", `{"spec":{"replicas":3,"minReadySeconds":1}}`)
	down.await(deployments, "web", "{.spec.replicas} {.spec.minReadySeconds}", "1 1")
	down.patch(widgets, "w", `{"spec":{"size":null}}`)
	down.await(widgets, "w", "{.spec.size}", "1")
	down.patch(configMaps, "settings", `{"metadata":{"labels":null},"data":{"key":"red"}}`)
	down.await(configMaps, "settings", "{.data.key}", "blue")

	down.delete(services, "web")
	down.delete(configMaps, "settings")
	down.awaitObject(services, "web")
	down.awaitObject(configMaps, "settings")
	up.require(services, "web", "{.metadata.uid} {.metadata.finalizers[*]}{.metadata.deletionTimestamp}", fmt.Sprint(service.GetUID(), " ", s.target.Finalizer()))

	s.syncer.Stop()
	down.patch(deployments, "web", setImage("tampered"))
	down.patch(widgets, "w", `{"spec":{"size":null}}`)
	s.syncer.Start()
	down.await(deployments, "web", imageField, "app:1")
	down.await(widgets, "w", "{.spec.size}", "1")

	s.down("").delete(namespaces, down.namespace)
	old := down.get(deployments, "web").GetUID()
	framework.Eventually(s.t, "the namespace and its copies are made again", func() error {
		if uid, err := down.field(deployments, "web", "{.metadata.uid}"); err != nil || uid == string(old) {
			return fmt.Errorf("the copy has UID %q: %w", uid, err)
		}
		return nil
	})
	s.requireNoDeletes()
}

func statusArrives(s *scene, kinds ...customKind) {
	up, down := s.up("default"), s.down("default")
	for _, kind := range kinds {
		widgets := kind.GroupVersionResource
		up.awaitAPI(widgets)
		up.create(widgets, kind.objectYAML("w", "{size: 1}"))
		down.awaitObject(widgets, "w")
		var subresource []string
		if !kind.noStatus {
			subresource = []string{"status"}
		}
		down.patch(widgets, "w", `{"status":{"phase":"Ready","old":true,"big":9007199254740993,"observedGeneration":9}}`, subresource...)
		up.await(widgets, "w", "{.status.phase} {.status.big}", "Ready 9007199254740993")
		down.patch(widgets, "w", `{"status":{"old":null}}`, subresource...)
		up.await(widgets, "w", "{.status.old}", "")
	}
	up.create(deployments, deploymentYAML("web", 1))
	s.tenant.Kubectl("scale", "deployment", "web", "--replicas=3")
	up.await(deployments, "web", "{.status.readyReplicas}", "3")
}

func observedGenerationTellsTheTruth(s *scene, kind customKind) {
	up, down, widgets := s.up("default"), s.down("default"), kind.GroupVersionResource
	up.create(widgets, kind.objectYAML("seen", "{size: 1}"))
	down.awaitObject(widgets, "seen")
	observe := func(generation int, phase string) {
		down.patch(widgets, "seen", fmt.Sprintf(`{"status":{"observedGeneration":%d,"phase":%q}}`, generation, phase), "status")
	}
	const seen = "{.status.phase} {.status.observedGeneration}/{.metadata.generation}"
	for i := range 3 {
		down.patch(widgets, "seen", fmt.Sprintf(`{"spec":{"local":%d}}`, i))
	}
	observe(4, "first")
	up.await(widgets, "seen", seen, "first 1/1")

	blocked := s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Resource: "widgets", Writes: true}, Action: proxy.Status(409)})
	up.patch(widgets, "seen", `{"spec":{"size":2}}`)
	observe(4, "not applied")
	up.await(widgets, "seen", seen, "not applied 1/2")
	blocked.Remove()
	down.await(widgets, "seen", "{.spec.size} {.metadata.generation}", "2 5")
	observe(4, "not observed")
	up.await(widgets, "seen", seen, "not observed 1/2")
	observe(5, "observed")
	up.await(widgets, "seen", seen, "observed 2/2")
}

func equalNamesStayApart(s *scene) {
	tenants := []*framework.Workspace{s.tenant, s.newTenant(), s.newTenant()}
	for i, tenant := range tenants {
		place{s.t, tenant.Client, "default"}.create(deployments, deploymentYAML("same", i+1))
	}
	for i, tenant := range tenants {
		place{s.t, tenant.Client, "default"}.await(deployments, "same", "{.status.readyReplicas}", fmt.Sprint(i+1))
		s.downOf(tenant, "default").require(deployments, "same", "{.spec.replicas}", fmt.Sprint(i+1))
	}
	s.up("default").delete(deployments, "same")
	s.down("default").awaitGone(deployments, "same")
	s.downOf(tenants[1], "default").require(deployments, "same", "{.metadata.deletionTimestamp}", "")
}

func firstWorkspaceOwnsTheName(s *scene, kind customKind) {
	first, second, down, widgets := s.up(""), place{s.t, s.newTenant().Client, ""}, s.down(""), kind.GroupVersionResource
	create := func(p place, name, spec string) {
		p.awaitAPI(widgets)
		p.create(widgets, kind.objectYAML(name, spec))
		if s.env.IsV011() { // It places no cluster-scoped kind by itself.
			p.patch(widgets, name, `{"metadata":{"labels":{"`+workload.LabelStatePrefix+s.target.Key()+`":"Sync"}}}`)
		}
	}
	create(first, "shared", "{owner: first}")
	down.await(widgets, "shared", "{.spec.owner}", "first")
	down.patch(widgets, "shared", `{"status":{"phase":"Ready"}}`, "status")
	first.await(widgets, "shared", "{.status.phase}", "Ready")

	down.create(widgets, kind.objectYAML("local", "{owner: cluster}"))
	for name, owner := range map[string]string{"shared": "first", "local": "cluster"} {
		create(second, name, "{owner: second}")
		second.awaitText(widgets, name, syncError, "does not belong to this object")
		second.require(widgets, name, "{.status.phase}", "")
		second.delete(widgets, name)
		second.awaitGone(widgets, name)
		down.require(widgets, name, "{.spec.owner}", owner)
	}
	first.delete(widgets, "shared")
	first.awaitGone(widgets, "shared")
	framework.Must(s.t, down.lacks(widgets, "shared")())
}

// drainRemovesCopies needs the Deployment that statusArrives has left.
func drainRemovesCopies(s *scene) {
	up, down := s.up("default"), s.down("default")
	s.env.Location.Plugin("drain", s.target.Name, "--handover-timeout=0s", "--wait")
	up.await(deployments, "web", "{.metadata.finalizers[*]}{.metadata.deletionTimestamp}", "")
	framework.Must(s.t, down.lacks(deployments, "web")())
	s.down("").awaitGone(namespaces, down.namespace)

	s.env.Location.Plugin("uncordon", s.target.Name)
	down.await(deployments, "web", "{.status.readyReplicas}", "3")
}
