//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

func TestWhatIsUnknownDeletesNothing(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, audit := newAuditedScene(t, env, sceneOptions{resources: []string{"pvc"}, syncer: framework.SyncerOptions{Flags: hastySweep}})
		for _, namespace := range []string{"db", "other"} {
			s.up("").create(namespaces, namespaceYAML(namespace))
			s.syncedNow(namespace, claimsAPI, claimYAML("data"))
		}
		s.act("garbled markers", garbledMarkers)
		s.act("garbled markers at a start", garbledMarkersAtAStart)
		audit.removing.Store(true)
		s.act("a start in the middle of a detach", startDuringDetach)
	}, framework.EarlyStart)
}

// requireStillSynced waits until an edit to the claim reaches its first copy.
func requireStillSynced(s *scene, value string, since time.Time) {
	s.t.Helper()
	s.up("db").patch(claimsAPI, "data", `{"metadata":{"labels":{"value":"`+value+`"}}}`)
	s.down("db").await(claimsAPI, "data", "{.metadata.labels.value}", value)
	s.requireNoDeletesSince(since)
	if c := s.target.Get().Condition(workload.ConditionDetached); c.Status != "" {
		s.t.Errorf("a detach has begun: %+v", c)
	}
}

func garbledMarkers(s *scene) {
	began := time.Now()
	for _, m := range s.allMarkers("db", "other", "data") {
		for _, value := range m.values {
			framework.Must(s.t, m.set(value))
			time.Sleep(100 * time.Millisecond)
			if s.requireNoDeletesSince(began); s.t.Failed() {
				s.t.Fatal("the last one was", m.describe(value))
			}
		}
		framework.Must(s.t, m.mend())
	}
	requireStillSynced(s, "garbled", began)
}

// Each marker has its last value, which is the most plausible, and no placer remembers what was right.
func garbledMarkersAtAStart(s *scene) {
	began, all := time.Now(), s.allMarkers("db", "other", "data")
	s.syncer.Stop()
	for _, m := range all {
		framework.Must(s.t, m.set(m.values[len(m.values)-1]))
	}
	s.syncer.Start()
	s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "so no detach begins")
	outlastSweep(s, began)
	for _, m := range all {
		framework.Must(s.t, m.mend())
	}
	requireStillSynced(s, "restarted", began)
}

func startDuringDetach(s *scene) {
	kept, namespace := s.keepClaim("kept"), s.down("kept").namespace
	s.syncer.Stop()
	pluginRefuses(s.t, s.env.Location.Client, "detach west --timeout=0", "run the same command")
	caches := startupCaches
	if s.env.IsV011() {
		caches = caches[3:]
	}
	for _, cache := range caches {
		blocked := cache.block(s.syncer)
		s.syncer.Start()
		awaitFaultHits(s.t, blocked, 3)
		if c := s.target.Get().Condition(workload.ConditionDetached); c.Status == corev1.ConditionTrue {
			s.t.Errorf("the detach is said to be done without a list of %+v", cache)
		}
		s.syncer.Stop()
		blocked.Remove()
	}
	s.syncer.Start()
	pluginSays(s.t, s.env.Location.Client, "detach west", "west detached")
	s.down("kept").requireSame(kept, claimsAPI)
	s.down("").require(namespaces, namespace, "{.status.phase}", "Active")
	s.down("db").awaitGone(claimsAPI, "data")
}

// dropNamespace removes a namespace and leaves what it holds, as a kcp does that is killed while it deletes one.
func dropNamespace(s *scene, name string) {
	s.t.Helper()
	all := s.tenant.Kube.CoreV1().Namespaces()
	framework.Eventually(s.t, "the namespace has no finalizer", func() error {
		namespace, err := all.Get(s.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			namespace.Spec.Finalizers = nil
			_, err = all.Finalize(s.t.Context(), namespace, metav1.UpdateOptions{})
		}
		return err
	})
	framework.Eventually(s.t, "the namespace is gone", func() error {
		_ = all.Delete(s.t.Context(), name, metav1.DeleteOptions{}) // The first one only marks it.
		return s.up("").lacks(namespaces, name)()
	})
}

func TestSourcesThatOutliveTheirNamespaceGo(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: hastySweep}})
		strand := func(namespace string) {
			s.up("").create(namespaces, namespaceYAML(namespace))
			s.syncedNow(namespace, deployments, deploymentYAML("deleted", 0))
			s.syncedNow(namespace, deployments, deploymentYAML("missed", 0))
			s.syncer.Stop()
			s.up(namespace).delete(deployments, "deleted")
			dropNamespace(s, namespace)
		}
		strand("shop")
		s.syncer.Start()
		if env.IsV011() { // It lets no syncer make a namespace.
			s.target.AwaitCondition(workload.ConditionObjectsSynced, corev1.ConditionFalse, "create the namespace and delete it again")
			s.up("").create(namespaces, namespaceYAML("shop"))
			s.up("").delete(namespaces, "shop")
		}
		s.up("shop").awaitCount(deployments, "", 0)
		s.up("").awaitGone(namespaces, "shop")
		s.down("").awaitGone(namespaces, s.down("shop").namespace)
		if env.IsV011() {
			return
		}

		strand("last")
		root, workspaces := place{t, env.Root(), ""}, servers.Workspaces
		root.delete(workspaces, s.tenant.Name)
		s.syncer.Start()
		framework.Within(t, 2*framework.Patience, "the workspace is gone", root.lacks(workspaces, s.tenant.Name))
		s.down("").awaitGone(namespaces, s.down("last").namespace)
	}, framework.EarlyStart)
}

// kcp v0.11 shows a syncer neither pods nor how a source is being deleted.
func TestPodsEndAsOnKubernetes(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{resources: []string{"pods", "replicasets"}})
		checks{"evicted": evictedPodEnds, "foreground": foregroundDeletionWaits}.run(s)
	})
}

func evictedPodEnds(c check) {
	c.up.create(pods, workloadYAML("Pod", "once", batchPodSpec))
	c.up.await(pods, "once", "{.status.phase}", "Running")
	evicted := time.Now()
	framework.Must(c.t, c.target.Cluster.Kube.PolicyV1().Evictions(c.down.namespace).Evict(c.t.Context(),
		&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "once", Namespace: c.down.namespace}}))
	c.up.awaitGone(pods, "once")
	for _, write := range c.syncer.Downstream.Requests(proxy.Match{Verb: "patch", Resource: "pods", Name: "once", Since: evicted}) {
		c.t.Errorf("the pod was made again: %v", write)
	}
}

func foregroundDeletionWaits(c check) {
	start := func(name string) (pod string) {
		c.up.create(deployments, deploymentYAML(name, 1))
		c.up.awaitLabelled(pods, "app="+name, 1)
		pod = c.down.awaitLabelled(pods, "app="+name, 1)[0].GetName()
		// The node would let it go at once otherwise.
		c.down.patch(pods, pod, `{"metadata":{"finalizers":["`+otherFinalizer+`"]}}`)
		return pod
	}
	slow, unawaited := start("web"), start("background")
	defer c.down.patch(pods, unawaited, `{"metadata":{"finalizers":null}}`)
	c.kubectl("delete deployment web --cascade=foreground --wait=false")
	c.kubectl("delete deployment background --timeout=2m")
	c.down.awaitText(pods, slow, "{.metadata.deletionTimestamp}", "T")
	framework.Consistently(c.t, 4*time.Second, "the Deployment outlives its pod", c.up.has(deployments, "web", "{.metadata.name}", "web"))
	c.down.patch(pods, slow, `{"metadata":{"finalizers":null}}`)
	c.up.awaitGone(deployments, "web")
}

func TestOnlyGenuineMovesRemoveCopies(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		f := newFleet(t, env)
		east := f.join("east", env.Cluster)
		f.bind()
		f.run("shop")
		secret := func(value string) string {
			return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: %s}}`, value)
		}
		east.syncedNow("shop", secrets, secret("old"))
		annotation := east.target.PlacementAnnotation()
		onEast := f.up("").get(namespaces, "shop").GetAnnotations()[annotation]
		f.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: stuck, finalizers: [`+otherFinalizer+`]}}`)
		f.await("stuck", "east", "")
		f.up("").delete(namespaces, "stuck")
		defer f.up("").patch(namespaces, "stuck", `{"metadata":{"finalizers":null}}`)
		west := f.join("west", env.Cluster)

		// Neither that namespace nor an unreadable selector holds up a drain, and the old target misses a Secret being made again.
		f.up("").annotate(namespaces, "shop", workload.AnnotationSelector+"=region: eu")
		f.await("shop", "east", "is not a label selector")
		east.syncer.Stop()
		env.Location.Plugin("drain", "east")
		f.await("shop", "west", "is not a label selector")
		f.up("shop").delete(secrets, "key")
		west.syncedNow("shop", secrets, secret("new"))
		f.start(east)
		pluginSays(t, env.Location.Client, "drain east --wait", "east drained")
		east.down("").awaitGone(namespaces, east.down("shop").namespace)

		// An old decision comes back while no placer remembers the new one.
		env.Location.Plugin("uncordon", "east")
		running := west.down("shop").uids(deployments, secrets)
		east.syncer.Stop()
		west.syncer.Stop()
		f.up("").annotate(namespaces, "shop", annotation+"="+onEast)
		f.start(west)
		f.await("shop", "west", "is not a label selector")
		west.down("shop").requireSame(running, deployments, secrets)
	}, framework.EarlyStart)
}
