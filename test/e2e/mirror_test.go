//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// runMirroredPod starts a Deployment of one pod, and returns the pod and its mirror.
func runMirroredPod(c check, name string) (pod, mirror *unstructured.Unstructured) {
	c.up.create(deployments, deploymentYAML(name, 1))
	pod = &c.down.awaitLabelled(pods, "app="+name, 1)[0]
	c.up.await(pods, pod.GetName(), "{.status.phase}", "Running")
	return pod, c.up.get(pods, pod.GetName())
}

// runKeptPod is runMirroredPod for a pod that outlives its source, so that only a restart could delete it.
func runKeptPod(c check) (pod *unstructured.Unstructured) {
	pod, _ = runMirroredPod(c, "web")
	c.up.patch(deployments, "web", annotationPatch(workload.AnnotationKeep, "true"))
	c.down.await(deployments, "web", annotationField(workload.AnnotationKeep), "true")
	return pod
}

func requirePodDeletes(c check, want ...string) {
	c.t.Helper()
	for _, request := range c.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Resource: "pods", Namespace: c.down.namespace}) {
		if !slices.Contains(want, request.Name) {
			c.t.Errorf("the syncer sent %v", request)
		}
	}
}

func TestMirrorsFollowTheClusterAndRestartOnlyOnRequest(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newLargeScene(t, env, sceneOptions{resources: []string{"pods", "replicasets", "statefulsets"}})
		checks{
			"restart": checkMirrorDeletionRestarts, "content": checkMirrorContent, "undone": checkOtherEditsAreUndone, "forged": checkForgedMirrors,
			"lost": checkLostMirrors, "namespace": checkMirrorsOfDeletedNamespace, "source": checkMirrorsOfDeletedSource,
		}.run(s)
		checkMirrorsDeletedDuringDowntime(s)
		checkCollectedMirrorWithStaleCaches(newCheck(s, "stale"))
		checkMirrorsOfLeavingTenant(s, func(c check) { c.kubectl("delete apibinding kubernetes --timeout=2m") })
		checkMirrorsOfLeavingTenant(s, func(c check) {
			env.Root().Kubectl("delete", "workspace", strings.TrimPrefix(c.tenant.Path, "root:"), "--timeout=4m")
		})

		c := newCheck(s, "detached")
		pod, _ := runMirroredPod(c, "web")
		s.syncer.Stop()
		env.Location.Plugin("detach", s.target.Name, "--force")
		c.up.awaitGone(pods, pod.GetName())
		c.up.awaitLabelled(replicaSets, "app=web", 0)
		c.down.requireUnreplaced(pods, pod)
	}, framework.EarlyStart)
}

func checkMirrorDeletionRestarts(c check) {
	pod, _ := runMirroredPod(c, "web")
	c.kubectl("delete pod " + pod.GetName() + " --timeout=2m")
	framework.Must(c.t, c.down.lacks(pods, pod.GetName())())
	c.up.await(pods, c.down.awaitLabelled(pods, "app=web", 1)[0].GetName(), "{.status.phase}", "Running")

	// A StatefulSet's new pod has the old one's name, and must not be deleted in its turn.
	c.up.create(statefulSetsAPI, workloadYAML("StatefulSet", "db", plainPodSpec))
	c.up.await(pods, "db-0", "{.status.phase} {.metadata.ownerReferences[0].kind}", "Running StatefulSet")
	first, mirror := c.down.get(pods, "db-0"), c.up.get(pods, "db-0")
	c.up.delete(pods, "db-0")
	c.down.awaitReplacement(pods, first)
	second := c.down.get(pods, "db-0")
	c.up.awaitReplacement(pods, mirror)
	c.up.await(pods, "db-0", "{.status.phase}", "Running")
	c.down.requireUnreplaced(pods, second)

	// A pod that the cluster is ending shows as such until it is gone.
	c.down.patch(pods, "db-0", `{"metadata":{"finalizers":["example.com/slow"]}}`)
	c.down.delete(pods, "db-0")
	c.awaitOutput("get pod db-0", "Terminating")
	c.down.patch(pods, "db-0", `{"metadata":{"finalizers":null}}`)
	c.up.await(pods, "db-0", "{.status.phase}{.metadata.deletionTimestamp}", "Running")
}

func checkMirrorContent(c check) {
	injectSidecar(c, "pods", "/spec")
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}`)
	c.up.create(deployments, workloadYAML("Deployment", "web",
		`{serviceAccountName: robot, containers: [{name: app, image: "app:1", env: [{name: COLOUR, value: blue}]}]}`))
	name := c.down.awaitLabelled(pods, "app=web", 1)[0].GetName()
	c.down.patch(pods, name, annotationPatch("cloud.example.com/role", sidecarSecret))
	c.down.patch(pods, name, `{"status":{"message":"moved within `+c.down.namespace+`"}}`, "status")
	c.up.await(pods, name, "{.status.message}", "moved within content")
	c.up.require(pods, name, "{.spec.serviceAccountName} {.spec.containers[*].name} {.spec.containers[0].env[*].name}", "robot app sidecar COLOUR")
	c.awaitOutput("get pods", name+" 2/2 Running")
	shown, err := json.Marshal(append(c.up.list(pods), c.up.list(replicaSets)...))
	framework.Must(c.t, err)
	for _, private := range []string{c.down.namespace, sidecarSecret, "kcp-api-access", "KUBERNETES_SERVICE_HOST", "nameservers", workload.AnnotationSource} {
		if strings.Contains(string(shown), private) {
			c.t.Errorf("a mirror shows %q:\n%s", private, shown)
		}
	}
}

func checkOtherEditsAreUndone(c check) {
	pod, _ := runMirroredPod(c, "web")
	name, set := pod.GetName(), pod.GetOwnerReferences()[0].Name
	c.up.patch(pods, name, `{"metadata":{"finalizers":null,"labels":{"`+workload.LabelMirror+`":null}},"spec":{"containers":[{"name":"app","image":"edited"}]}}`)
	c.up.patch(replicaSets, set, `{"spec":{"selector":{"matchLabels":{"app":"other"}}}}`)
	c.up.await(pods, name, "{.metadata.labels.app} {.spec.containers[0].image} {.metadata.finalizers[*]}", "web app:1 "+c.target.MirrorFinalizer())
	c.up.await(replicaSets, set, "{.spec.selector.matchLabels.app}", "web")
	for _, resource := range []string{"pods", "replicasets"} {
		for _, request := range c.syncer.Downstream.Requests(proxy.Match{Writes: true, Resource: resource, Namespace: c.down.namespace}) {
			c.t.Errorf("a mirror was synced down: %v", request)
		}
	}
}

func checkForgedMirrors(c check) {
	pod, mirror := runMirroredPod(c, "web")
	forge := func(name, target string, uid types.UID) {
		c.up.create(pods, fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: %s, metadata: {name: %s, labels: {%s: %q}, annotations: {%s: %q}, finalizers: [%s]}}`,
			plainPodSpec, name, workload.LabelMirror, target, workload.AnnotationMirror, workload.MirrorStamp{Target: target, Name: name, UID: uid}, c.target.MirrorFinalizer()))
	}
	// The operator's own pod in the namespace belongs to no source, and another target's mirror is not ours.
	operators := c.down.create(pods, workloadYAML("Pod", "debug", plainPodSpec))
	forge("debug", c.target.Key(), operators.GetUID())
	forge("other-name", c.target.Key(), pod.GetUID())
	forge("elsewhere", "another", "unknown")
	c.up.awaitGone(pods, "debug")
	c.up.awaitGone(pods, "other-name")
	c.up.await(pods, "elsewhere", "{.metadata.finalizers}{.metadata.deletionTimestamp}", "")

	// A clone under a new name is the tenant's own pod, with an ordinary pod's life.
	clone := mirror.DeepCopy()
	clone.SetName("clone")
	clone.SetResourceVersion("")
	clone.SetOwnerReferences(nil)
	clone.SetLabels(map[string]string{workload.LabelMirror: c.target.Key()})
	_, err := c.up.api(pods).Create(c.t.Context(), clone, metav1.CreateOptions{})
	framework.Must(c.t, err)
	c.up.await(pods, "clone", "{.status.phase} {.metadata.finalizers[*]}", "Running "+c.target.Finalizer())

	c.down.requireUnreplaced(pods, operators)
	c.down.requireUnreplaced(pods, pod)
	framework.Must(c.t, c.down.lacks(pods, "elsewhere")())
	c.up.require(pods, "elsewhere", "{.metadata.deletionTimestamp}", "")
	requirePodDeletes(c)
}

func checkLostMirrors(c check) {
	pod, _ := runMirroredPod(c, "web")
	set := pod.GetOwnerReferences()[0].Name
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		lost := c.up.get(replicaSets, set)
		framework.Must(c.t, c.up.api(replicaSets).Delete(c.t.Context(), set, metav1.DeleteOptions{PropagationPolicy: &policy}))
		c.up.awaitReplacement(replicaSets, lost)
		c.up.await(pods, pod.GetName(), "{.metadata.ownerReferences[0].uid}{.metadata.deletionTimestamp}", string(c.up.get(replicaSets, set).GetUID()))
	}
	c.down.requireUnreplaced(pods, pod)
	requirePodDeletes(c)
}

func checkMirrorsOfDeletedNamespace(c check) {
	pod := runKeptPod(c)
	c.scene.up("").delete(namespaces, c.up.namespace)
	c.scene.up("").awaitGone(namespaces, c.up.namespace)
	c.down.requireUnreplaced(pods, pod)
	requirePodDeletes(c)
}

func checkMirrorsOfDeletedSource(c check) {
	pod := runKeptPod(c)
	c.kubectl("delete deployment web --cascade=foreground --timeout=2m")
	c.up.awaitGone(pods, pod.GetName())
	c.up.awaitLabelled(replicaSets, "app=web", 0)
	c.down.requireUnreplaced(pods, pod)
	requirePodDeletes(c)
}

// checkMirrorsDeletedDuringDowntime has three mirrors go while nobody watches, only one at a tenant's request.
func checkMirrorsDeletedDuringDowntime(s *scene) {
	c := newCheck(s, "downtime")
	asked, _ := runMirroredPod(c, "asked")
	collected, collectedMirror := runMirroredPod(c, "collected")
	vanished, vanishedMirror := runMirroredPod(c, "vanished")
	s.syncer.Stop()
	c.up.delete(pods, asked.GetName())
	c.up.delete(replicaSets, collected.GetOwnerReferences()[0].Name)
	c.up.awaitText(pods, collected.GetName(), "{.metadata.deletionTimestamp}", "Z")
	// As after kcp is restored from a backup, it is just not there.
	c.up.patch(pods, vanished.GetName(), `{"metadata":{"finalizers":null}}`)
	c.up.delete(pods, vanished.GetName())
	s.syncer.Start()

	c.down.awaitGone(pods, asked.GetName())
	c.up.awaitGone(pods, asked.GetName())
	c.up.awaitReplacement(pods, collectedMirror)
	c.up.awaitReplacement(pods, vanishedMirror)
	requirePodDeletes(c, asked.GetName())
}

// checkCollectedMirrorWithStaleCaches lets the syncer see the garbage collector's work before its cause.
func checkCollectedMirrorWithStaleCaches(c check) {
	pod, mirror := runMirroredPod(c, "web")
	hold := c.syncer.Upstream.HoldWatches(proxy.Match{Resource: "replicasets"})
	c.up.delete(replicaSets, pod.GetOwnerReferences()[0].Name)
	framework.Eventually(c.t, "the collected mirror is released", func() error {
		if uid, _ := c.up.field(pods, pod.GetName(), "{.metadata.uid}"); uid == string(mirror.GetUID()) {
			return errors.New("it is still there")
		}
		return nil
	})
	hold.Release()
	c.up.await(pods, pod.GetName(), "{.status.phase}{.metadata.deletionTimestamp}", "Running")
	c.down.requireUnreplaced(pods, pod)
	requirePodDeletes(c)
}

func checkMirrorsOfLeavingTenant(s *scene, leave func(check)) {
	other := *s
	other.tenant = s.newTenant()
	c := newCheck(&other, "leaving")
	pod := runKeptPod(c)
	leave(c)
	c.down.requireUnreplaced(pods, pod)
	requirePodDeletes(c)
}
