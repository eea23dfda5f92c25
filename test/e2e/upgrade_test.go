//go:build e2e && compat

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

var (
	releasedSyncer = servers.Path("bin", "released", "syncer")
	releasedPlugin = servers.Path("bin", "released", "kubectl-kcp-workload")
)

func TestUpgradeReplacesNothing(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, audit := newReleasedScene(t, env)
		runEveryKind(s)
		framework.Eventually(t, "the objects are synced", createCrashSubjects(s, "leaving"))
		s.awaitQuiet()
		before, resolver, upgraded := inventory(s), resolverState(s), time.Now()
		requireUntouched := func(s *scene) {
			if diff := cmp.Diff(before, inventory(s)); diff != "" {
				s.t.Errorf("the upgrade changed what runs (-released +today):\n%s", diff)
			}
			s.requireNoDeletesSince(upgraded)
		}

		s.act("under the old manifest", func(s *scene) {
			s.syncer.Options.Program = ""
			restartAndSettle(s)
			expectAdditions(s, before)
			requireUntouched(s)
			if now := resolverState(s); now != resolver {
				s.t.Errorf("the resolver was %s and is %s", resolver, now)
			}
		})
		s.act("under the new manifest", func(s *scene) {
			own, name := place{s.t, s.target.Cluster.Client, s.target.Namespace()}, s.target.DNSID(s.tenant.Cluster)
			service := own.get(services, name)
			s.retiresResolver = true
			upgradeManifest(s)
			restartAndSettle(s)
			own.await(services, name, "{.metadata.uid} {.spec.selector.app}", string(service.GetUID())+" "+s.target.Resolver())
			own.awaitGone(deployments, name)
			requireUntouched(s)
		})
		s.act("edits", editAfterUpgrade)
		s.act("deletions", deleteAfterUpgrade)
		s.act("removal by placement", func(s *scene) {
			audit.removing.Store(true)
			unplaceAfterUpgrade(s)
		})
	}, framework.FullSchemas)
}

// newReleasedScene has the released plugin register a target and bind a tenant, and runs the released syncer.
func newReleasedScene(t *testing.T, env *framework.Env) (*scene, *auditor) {
	resources, bind := []string{"statefulsets", "jobs", "persistentvolumeclaims"}, []string{"bind", env.Location.Path, "--timeout=280s"}
	if env.IsV011() {
		bind = append(bind, "--namespace-selector=!unplaced")
	} else {
		resources = append(resources, "pods", "replicasets")
	}
	s := prepareScene(t, env, sceneOptions{
		resources: resources,
		target:    framework.TargetOptions{PluginProgram: releasedPlugin},
		syncer:    framework.SyncerOptions{Program: releasedSyncer, Flags: append([]string{"--removal-grace=0s"}, hastySweep...)},
	})
	audit := auditScene(s)
	s.syncer.Start()
	s.syncer.AwaitReady()
	s.tenant = env.NewWorkspace()
	framework.Must(t, s.tenant.Run(framework.Command{Path: releasedPlugin, Args: bind}).Err)
	return s, audit
}

// runEveryKind fills the namespace "shop", and leaves in "kept" a copy whose source is gone.
func runEveryKind(s *scene) {
	s.up("").create(namespaces, namespaceYAML("shop"))
	up, down := s.up("shop"), s.down("shop")
	provideVolume(down, "data")
	up.create(deployments, stockWorkload)
	up.create(services, serviceYAML("web", "NodePort"))
	up.create(configMaps, configMapYAML("settings", "blue"))
	up.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {user: me}}`)
	up.create(claimsAPI, dataClaim)
	up.create(statefulSetsAPI, workloadYAML("StatefulSet", "db", plainPodSpec))
	up.create(jobs, onceJob)
	if !s.env.IsV011() { // kcp v0.11 hands no Pods to a syncer.
		up.create(pods, workloadYAML("Pod", "bare", batchPodSpec))
		up.await(pods, "bare", "{.status.phase}", "Running")
	}
	up.await(deployments, "web", "{.status.readyReplicas}", "1")
	up.await(statefulSetsAPI, "db", "{.status.readyReplicas}", "1")
	up.await(claimsAPI, "data", "{.status.phase}", "Bound")
	up.await(jobs, "once", "{.status.succeeded}", "1")
	down.awaitObject(services, "web")
	down.awaitObject(configMaps, "settings")
	down.awaitObject(secrets, "login")
	down.require(deployments, "web", "{..dnsPolicy}", string(corev1.DNSNone))

	s.up("").create(namespaces, namespaceYAML("kept"))
	s.syncedNow("kept", deployments, deploymentYAML("web", 1))
	s.up("kept").patch(deployments, "web", annotationPatch(workload.AnnotationKeep, "true"))
	s.down("kept").await(deployments, "web", "{.status.readyReplicas} "+annotationField(workload.AnnotationKeep), "1 true")
	s.up("").delete(namespaces, "kept")
	s.up("").awaitGone(namespaces, "kept")
	s.down("kept").awaitGone(configMaps, "kcp-root-ca.crt")
}

// inventory describes each object by what a replacement, a rollout or a deletion would change.
func inventory(s *scene) map[string]string {
	found := map[string]string{}
	add := func(side string, p place, resources ...schema.GroupVersionResource) {
		for _, resource := range resources {
			for _, object := range p.list(resource) {
				version := fmt.Sprint("generation ", object.GetGeneration())
				switch {
				case object.GetLabels()[workload.LabelMirror] != "":
					version = "a mirror" // Today's shows more of the real object, which is listed itself.
				case side == "cluster" && resource == deployments:
					// Its generation also counts our annotations, which now record the schema's new defaults.
					version = fmt.Sprint("spec ", object.Object["spec"])
				}
				found[side+" "+object.GetKind()+" "+p.namespace+"/"+object.GetName()] = fmt.Sprintf("UID %s, %s, deleted %v",
					object.GetUID(), version, object.GetDeletionTimestamp())
			}
		}
	}
	for _, namespace := range s.target.DownstreamNamespaces() {
		found["cluster Namespace "+namespace.Name] = fmt.Sprintf("UID %s, %s", namespace.UID, namespace.Status.Phase)
		add("cluster", place{s.t, s.target.Cluster.Client, namespace.Name},
			deployments, replicaSets, statefulSetsAPI, jobs, pods, services, configMaps, secrets, claimsAPI, policiesAPI)
	}
	add("kcp", s.up("shop"), deployments, statefulSetsAPI, jobs, services, claimsAPI)
	if !s.env.IsV011() {
		add("kcp", s.up("shop"), replicaSets, pods)
	}
	return found
}

// expectAdditions puts into an inventory the two things that the release did not write: a NodePort's policy, and a Job's selector.
func expectAdditions(s *scene, before map[string]string) {
	down := s.down("shop")
	policy, job := "cluster NetworkPolicy "+down.namespace+"/kcp-exposed-web", "kcp Job shop/once"
	before[policy] = fmt.Sprintf("UID %s, generation 1, deleted <nil>", down.get(policiesAPI, "kcp-exposed-web").GetUID())
	if !s.env.IsV011() {
		s.up("shop").require(jobs, "once", "{.spec.selector.matchLabels.*}", string(down.get(jobs, "once").GetUID()))
		before[job] = strings.Replace(before[job], "generation 1", "generation 2", 1)
	}
}

func resolverState(s *scene) string {
	own, name := place{s.t, s.target.Cluster.Client, s.target.Namespace()}, s.target.DNSID(s.tenant.Cluster)
	deployment := own.get(deployments, name)
	return fmt.Sprintf("Deployment %s at generation %d, behind Service %s",
		deployment.GetUID(), deployment.GetGeneration(), own.get(services, name).GetUID())
}

// restartAndSettle returns once the new process leads, passes its pod's probes, has synced an edit and is quiet.
func restartAndSettle(s *scene) {
	s.syncer.Restart()
	awaitSample(s.t, s.syncer, leaderSeries, 1)
	s.syncer.AwaitReady()
	container := s.target.Manifest.Deployment.Spec.Template.Spec.Containers[0]
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		_, err := s.syncer.Get(probe.HTTPGet.Path)
		framework.Must(s.t, err)
	}
	value := s.env.Unique("v")
	s.up("leaving").patch(configMaps, "settings", `{"data":{"key":"`+value+`"}}`)
	s.down("leaving").await(configMaps, "settings", "{.data.key}", value)
	s.awaitQuiet()
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
}

// upgradeManifest runs today's `workload sync` with nothing but a new image, and applies what it writes.
func upgradeManifest(s *scene) {
	const image = "example.com/syncer:today"
	old := s.target.Manifest
	// The proxies stay, since pods are told kcp's address.
	s.target.Manifest = s.env.Register(framework.TargetOptions{Flags: []string{"--syncer-image=" + image}}).Manifest
	args := s.target.Manifest.Args(s.syncer.Pod)
	for _, arg := range old.Args(s.syncer.Pod) {
		if strings.HasPrefix(arg, "--resources=") && !slices.Contains(args, arg) {
			s.t.Errorf("the new manifest lacks %s", arg)
		}
	}
	if !cmp.Equal(old.Kubeconfig, s.target.Manifest.Kubeconfig) {
		s.t.Error("the new manifest has other credentials")
	}
}

func editAfterUpgrade(s *scene) {
	up, down := s.up("shop"), s.down("shop")
	running := down.uids(pods)
	requireFollows(up, down, 2)
	up.patch(statefulSetsAPI, "db", `{"spec":{"replicas":2}}`)
	up.await(statefulSetsAPI, "db", "{.status.readyReplicas} {.status.observedGeneration}", "2 2")
	// Scaling applies the whole copy again, which would roll it if today's pod template differed.
	down.requireSame(running, pods)
}

func deleteAfterUpgrade(s *scene) {
	up, down := s.up("shop"), s.down("shop")
	for resource, name := range map[schema.GroupVersionResource]string{
		deployments: "web", services: "web", configMaps: "settings", secrets: "login", statefulSetsAPI: "db", jobs: "once", claimsAPI: "data",
	} {
		up.delete(resource, name)
		up.awaitGone(resource, name)
		down.awaitGone(resource, name)
	}
	s.up("").delete(namespaces, "shop")
	s.up("").awaitGone(namespaces, "shop")
	framework.Eventually(s.t, "the cluster's namespace goes", leaves(s, down))
	s.down("kept").require(deployments, "web", "{.status.readyReplicas}{.metadata.deletionTimestamp}", "1")
}

func unplaceAfterUpgrade(s *scene) {
	up, down := s.up("leaving"), s.down("leaving")
	if s.env.IsV011() {
		s.up("").patch(namespaces, "leaving", `{"metadata":{"labels":{"unplaced":"true"}}}`)
	} else {
		s.up("").patch(namespaces, "leaving", annotationPatch(workload.AnnotationExclude, "true"))
	}
	framework.Eventually(s.t, "the copies go and the sources stay",
		allHold(up.has(deployments, "web", unencumbered, ""), down.lacks(deployments, "web"), down.lacks(configMaps, "settings"), leaves(s, down)))
}
