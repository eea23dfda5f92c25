//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

var clusterRoleBindings = schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "clusterrolebindings"}

// requireGoesQuiet checks how a syncer behaves once kcp has cut it off.
func requireGoesQuiet(s *scene, logged string, revoked time.Time) {
	t := s.t
	s.awaitUnready("workloads are left running")
	framework.Eventually(t, "its watches have stopped", func() error {
		if open := append(s.syncer.Upstream.OpenWatches(proxy.Match{}), s.syncer.Downstream.OpenWatches(proxy.Match{})...); len(open) > 0 {
			return fmt.Errorf("%v is open", open[0])
		}
		return nil
	})
	if refused := s.syncer.Upstream.Requests(proxy.Match{Since: revoked, Status: http.StatusForbidden}); len(refused) > 0 {
		revoked = refused[0].Time // A busy kcp goes on allowing for a while.
	}
	running := s.down("default").has(deployments, "web", "{.status.readyReplicas}", "1")
	framework.Consistently(t, time.Until(revoked.Add(100*time.Second)), "the workload runs", running)
	probes := s.syncer.Upstream.Requests(proxy.Match{Since: revoked.Add(time.Minute)})
	if len(probes) == 0 {
		t.Error("it has stopped probing")
	}
	for i := 1; i < len(probes); i++ {
		if gap := probes[i].Time.Sub(probes[i-1].Time); gap < 10*time.Second {
			t.Errorf("%v came %s after %v", probes[i], gap, probes[i-1])
		}
	}
	if lines := s.logLines(logged); len(lines) != 1 {
		t.Errorf("it logged %d lines, want one:\n%s", len(lines), strings.Join(lines, "\n"))
	}
	s.requireNoDeletes()
}

func newRunningScene(t *testing.T, env *framework.Env, options sceneOptions) *scene {
	t.Helper()
	s := newScene(t, env, options)
	s.up("default").create(deployments, deploymentYAML("web", 1))
	s.up("default").await(deployments, "web", "{.status.readyReplicas}", "1")
	s.syncer.AwaitReady()
	return s
}

func TestRevokedRBACStopsAndResumes(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newRunningScene(t, env, sceneOptions{})
		uid := s.down("default").get(deployments, "web").GetUID()
		location := place{t, env.Location.Client, ""}
		binding, logged := location.get(clusterRoleBindings, s.target.SyncerID()), s.syncer.Log()
		location.delete(clusterRoleBindings, binding.GetName())
		requireGoesQuiet(s, logged, time.Now())

		binding.SetResourceVersion("")
		manifest, err := binding.MarshalJSON()
		framework.Must(t, err)
		location.create(clusterRoleBindings, string(manifest))
		s.up("default").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		s.up("default").await(deployments, "web", "{.status.readyReplicas}", "2")
		s.syncer.AwaitReady()
		s.down("default").require(deployments, "web", "{.metadata.uid}", string(uid))
		s.requireNoDeletes()
	}, framework.EarlyStart)
}

func TestDeletedSyncTargetLeavesWorkloadsRunning(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newRunningScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: []string{"--sweep-grace=1s", "--downstream-namespace-clean-delay=0s"}}})
		uid, logged := s.down("default").get(deployments, "web").GetUID(), s.syncer.Log()
		// Whatever else the syncer is doing notices first.
		defer s.syncer.Upstream.HoldWatches(proxy.Match{Resource: "synctargets"}).Release()
		env.Location.Kubectl("delete", "synctarget", s.target.Name)
		requireGoesQuiet(s, logged, time.Now())

		// Registering the cluster again gives a new manifest, whose syncer adopts what runs.
		s.syncer.Stop()
		down := s.down("default")
		s.syncer = env.Register(framework.TargetOptions{Lean: true}).StartSyncer(framework.SyncerOptions{})
		s.up("default").patch(deployments, "web", `{"spec":{"replicas":2}}`)
		s.up("default").await(deployments, "web", "{.status.readyReplicas}", "2")
		down.require(deployments, "web", "{.metadata.uid} {.spec.replicas}", string(uid)+" 2")
		s.requireNoDeletes()
	}, framework.EarlyStart)
}
