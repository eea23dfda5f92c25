//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const heldSeries = "kcp_syncer_held_deletions"

// awaitHeld waits until the metric and the condition say that the guard holds that many copies.
func awaitHeld(s *scene, count int) {
	s.t.Helper()
	awaitSample(s.t, s.syncer, heldSeries, float64(count))
	if count == 0 {
		s.target.AwaitCondition(workload.ConditionDeletionsAllowed, corev1.ConditionTrue, "")
	} else {
		s.target.AwaitCondition(workload.ConditionDeletionsAllowed, corev1.ConditionFalse, fmt.Sprintf("the sources of %d copies", count))
	}
}

func TestRestoredBackupDoesNotEmptyTheCluster(t *testing.T) {
	// The grace is the time in which all the suspects are counted, on a busy machine too.
	flags := []string{"--sweep-grace=20s", "--downstream-namespace-clean-delay=1s", "--deletion-budget=3"}
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{noDeployments: true, syncer: framework.SyncerOptions{Flags: flags}})
		auditScene(s)
		s.syncer.Start()
		s.syncer.AwaitReady()
		framework.Must(t, env.KCP.Snapshot(t.Context(), "empty"))
		s.tenant = s.newTenant()
		up, down := s.up("default"), s.down("default")
		for i := range 5 {
			s.syncedNow("default", services, serviceYAML(fmt.Sprint("old-", i), "ClusterIP"))
		}
		framework.Must(t, env.KCP.Snapshot(t.Context(), "old"))
		up.awaitAPI(services)
		for i := range 4 {
			s.syncedNow("default", services, serviceYAML(fmt.Sprint("new-", i), "ClusterIP"))
			s.syncedNow("default", configMaps, configMapYAML(fmt.Sprint("new-", i), "blue"))
		}

		framework.Must(t, env.KCP.Restore(t.Context(), "old"))
		awaitHeld(s, 8)
		for range 2 {
			s.syncer.Kill()
			s.syncer.Start()
			awaitHeld(s, 8)
		}
		framework.Consistently(t, 25*time.Second, "the copies outlast the grace", down.has(services, "new-0", unencumbered, ""))
		s.requireNoDeletes()

		up.delete(services, "old-0")
		up.awaitGone(services, "old-0")
		pluginSays(t, env.Location.Client, "held-deletions west", "services "+s.tenant.Cluster+"|default/new-3", "configmaps "+s.tenant.Cluster+"|default/new-0")
		pluginSays(t, env.Location.Client, "held-deletions west --approve", "deletions approved")
		down.awaitCount(services, "new-", 0)
		down.awaitCount(configMaps, "new-", 0)
		awaitHeld(s, 0)
		down.awaitCount(services, "old-", 4)

		restored := time.Now()
		framework.Must(t, env.KCP.Restore(t.Context(), "empty"))
		s.target.AwaitCondition(workload.ConditionDeletionsAllowed, corev1.ConditionFalse, "default/old-4")
		s.syncer.Kill()
		s.syncer.Start()
		framework.Consistently(t, 35*time.Second, "the copies outlast the grace", down.has(services, "old-4", unencumbered, ""))
		s.target.AwaitCondition(workload.ConditionDeletionsAllowed, corev1.ConditionFalse, "default/old-4")
		s.requireNoDeletesSince(restored)
	}, framework.PrivateKCP, framework.EarlyStart)
}

func TestDeletionGuardKeepsCount(t *testing.T) {
	flags := []string{"--sweep-grace=1s", "--downstream-namespace-clean-delay=1s", "--deletion-budget=2", "--deletion-budget-percent=100"}
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s, audit := newAuditedScene(t, env, sceneOptions{noDeployments: true, syncer: framework.SyncerOptions{Flags: flags}})
		for i := range 6 {
			s.syncedNow("default", configMaps, configMapYAML(fmt.Sprint("item-", i), "blue"))
		}
		up, down := s.up("default"), s.down("default")
		vanish := func(names ...string) {
			s.syncer.Stop()
			for _, name := range names {
				audit.vanish(up, configMaps, name)
			}
			s.syncer.Start()
		}

		s.act("a few at a time add up across restarts", func(s *scene) {
			vanish("item-0", "item-1")
			down.awaitCount(configMaps, "item-", 4)
			vanish("item-2")
			awaitHeld(s, 1)
		})
		s.act("ordinary deletions are not held", ordinaryDeletionsPass)
		s.act("another workspace's are not held", func(s *scene) {
			other := *s
			other.tenant = s.newTenant()
			other.syncedNow("default", configMaps, configMapYAML("revoked", "blue"))
			s.syncer.Stop()
			audit.vanish(other.up("default"), configMaps, "revoked")
			s.syncer.Start()
			other.down("default").awaitGone(configMaps, "revoked")
			awaitHeld(s, 1)
		})
		s.act("an approval covers no later copy", func(s *scene) {
			pluginSays(s.t, env.Location.Client, "held-deletions west --approve", "default/item-2")
			down.awaitGone(configMaps, "item-2")
			awaitHeld(s, 0)
			s.syncer.Options.Flags = append(flags, "--deletion-budget=0")
			vanish("item-3", "item-4", "item-5")
			awaitHeld(s, 3)
		})
		s.act("restoring some does not release the rest", func(s *scene) {
			s.syncer.Stop()
			s.syncer.Options.Flags = append(flags, "--deletion-budget=4")
			s.syncer.Start()
			awaitHeld(s, 3)
			began := time.Now()
			s.syncedNow("default", configMaps, configMapYAML("item-3", "again"))
			awaitHeld(s, 2)
			outlastSweep(s, began)
			s.syncer.Restart()
			awaitHeld(s, 2)
			outlastSweep(s, began)
		})
		s.act("a detach is an approval", func(s *scene) {
			audit.removing.Store(true)
			pluginSays(s.t, env.Location.Client, "detach west --timeout=2m", "west detached")
			down.awaitCount(configMaps, "item-", 0)
		})
	}, framework.EarlyStart)
}

// ordinaryDeletionsPass churns as a CI job does, deleting some sources before their copies even exist.
func ordinaryDeletionsPass(s *scene) {
	up, down := s.up("default"), s.down("default")
	s.syncedNow("default", configMaps, configMapYAML("churn-settled", "blue"))
	up.delete(configMaps, "churn-settled")
	down.awaitGone(configMaps, "churn-settled")

	gate := newRequestGate(s.t)
	fault := s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "patch", Name: "churn-slow"}, Action: gate.hold})
	defer fault.Remove()
	up.create(configMaps, configMapYAML("churn-slow", "blue"))
	awaitFaultHits(s.t, fault, 1)
	up.delete(configMaps, "churn-slow")
	for i := range 20 {
		name := fmt.Sprint("churn-", i)
		up.deletePastNoFinalizer(configMaps, up.create(configMaps, configMapYAML(name, "blue")))
	}
	gate.open()
	s.awaitQuiet()
	up.awaitCount(configMaps, "churn-", 0)
	down.awaitCount(configMaps, "churn-", 0)
	awaitHeld(s, 1)
}

// deletePastNoFinalizer names the version to delete. Without that an API server removes an object at once
// even if a finalizer is added while it does so, and the syncer must take such a source for vanished.
func (p place) deletePastNoFinalizer(resource schema.GroupVersionResource, object *unstructured.Unstructured) {
	p.t.Helper()
	for {
		err := p.api(resource).Delete(p.t.Context(), object.GetName(), *metav1.NewRVDeletionPrecondition(object.GetResourceVersion()))
		if !apierrors.IsConflict(err) {
			framework.Must(p.t, err)
			return
		}
		object = p.get(resource, object.GetName())
	}
}
