//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const balancerAddress = "{.status.loadBalancer.ingress[0].ip}"

// Two targets share one cluster, and their tenants use the same names.
func TestTwoSyncersOnOneClusterStayApart(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		var scenes []*scene
		for _, name := range []string{"west", "east"} {
			s := prepareScene(t, env, sceneOptions{
				noDeployments: true,
				target:        framework.TargetOptions{Name: name, Labels: []string{"name=" + name}}, syncer: framework.SyncerOptions{Flags: hastySweep},
			})
			s.bindFlags = selectTarget(t, env, name)
			s.syncer.Start()
			scenes = append(scenes, s)
		}
		for _, s := range scenes {
			s.tenant = s.newTenant()
			s.syncedNow("default", services, serviceYAML("web", "LoadBalancer"))
		}
		west, east := scenes[0], scenes[1]
		west.down("default").patch(services, "web", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}`, "status")
		west.up("default").await(services, "web", balancerAddress, "192.0.2.1")
		before := east.down("default").uids(services, configMaps)
		for _, s := range scenes {
			s.syncer.Restart()
			s.syncer.AwaitReady()
		}

		detachThroughFailures(west)
		west.up("default").await(services, "web", unencumbered, "")
		framework.Must(t, west.down("default").lacks(services, "web")())
		west.awaitUnready("detach west --force")
		framework.Eventually(t, "only the other target's imports and access are left", func() error {
			left := env.Location.Kubectl("get", "synctargets,apiresourceimports,clusterroles,clusterrolebindings,roles,serviceaccounts", "-o", "name")
			if strings.Contains(left, "west") || !strings.Contains(left, "services.east") {
				return fmt.Errorf("the location has:\n%s", left)
			}
			return nil
		})

		east.syncedNow("default", services, serviceYAML("later", "ClusterIP"))
		east.up("default").require(services, "web", balancerAddress+"{.metadata.finalizers[*]}", east.target.Finalizer())
		east.down("default").requireSame(before, services, configMaps)
		east.requireNoDeletes()
		theirs := east.down("default").namespace
		for _, write := range west.syncer.Downstream.Requests(proxy.Match{Writes: true, Where: func(r proxy.Request) bool { return r.Namespace == theirs || r.Name == theirs }}) {
			t.Errorf("the other syncer sent %v", write)
		}
	})
}

// detachThroughFailures breaks the command off at its first write, then at its second, and so on until it gets through.
func detachThroughFailures(s *scene) {
	s.t.Helper()
	p := startSpareProxy(s.t, s.env.KCP.Admin)
	access := s.env.Location.Access
	access.URL, access.CA = strings.Replace(access.URL, s.env.KCP.Admin.URL, p.URL(), 1), p.CA()
	operator := s.env.NewClient(access)
	for allowed := 0; allowed < 20; allowed++ {
		fault := p.Add(proxy.Rule{Match: proxy.Match{Writes: true}, Skip: allowed, Action: proxy.Status(500)})
		_, err := operator.TryPlugin("detach", s.target.Name, "--timeout=2m")
		fault.Remove()
		if err == nil {
			if allowed < 3 {
				s.t.Errorf("the detach was interrupted only %d times", allowed)
			}
			return
		}
		requireTexts(s.t, err.Error(), "injected", "run the same command")
	}
	s.t.Fatal("the detach never finished")
}

func newFinalizedScene(t *testing.T, env *framework.Env) *scene {
	s := newScene(t, env, sceneOptions{noDeployments: true, syncer: framework.SyncerOptions{Flags: hastySweep}})
	for i := range finalizedObjects {
		s.up("default").create(services, serviceYAML(fmt.Sprint("item-", i), "ClusterIP"))
	}
	s.down("default").awaitCount(services, "item-", finalizedObjects)
	return s
}

const finalizedObjects = 20

func TestAccessRevokedInTheMiddleOfADetach(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newFinalizedScene(t, env)
		up, operator := s.up("default"), env.Location.Client
		stalled := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Resource: "services", Writes: true, Where: func(r proxy.Request) bool {
			return r.Name != "item-0" && r.Subresource == ""
		}}, Action: proxy.Status(409)})
		pluginRefuses(t, operator, "detach west --timeout=0", "run the same command")
		up.await(services, "item-0", unencumbered, "")
		place{t, operator, ""}.delete(clusterRoleBindings, s.target.SyncerID())
		s.awaitUnready("detach west --force")
		stalled.Remove()

		pluginRefuses(t, operator, "detach west --timeout=2s", "run the same command")
		pluginSays(t, operator, "detach west --force", "west detached", "services default/item-19")
		up.awaitCount(services, "item-", finalizedObjects, unencumbered, "")
	})
}

func TestFinalizersWaitForAClusterThatDeniesUs(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newFinalizedScene(t, env)
		up := s.up("default")
		up.patch(services, "item-1", `{"metadata":{"finalizers":["`+s.target.Finalizer()+`","`+otherFinalizer+`"]}}`)
		s.down("").delete(clusterRoleBindings, s.target.SyncerID())
		framework.Eventually(t, "the cluster denies the syncer", func() error {
			if syncerMay(t, s.target, "delete", "", "services") {
				return fmt.Errorf("it may still delete")
			}
			return nil
		})
		for i := range finalizedObjects {
			up.delete(services, fmt.Sprint("item-", i))
		}
		up.awaitText(services, "item-0", syncError, "lacks a permission")
		s.target.AwaitCondition(workload.ConditionAuthorized, corev1.ConditionFalse, "services")
		framework.Consistently(t, 3*time.Second, "the finalizer holds", up.has(services, "item-0", "{.metadata.finalizers[*]}", s.target.Finalizer()))

		pluginSays(t, env.Location.Client, "detach west --force", "may remain", "services default/item-19")
		up.awaitCount(services, "item-", 1)
		up.await(services, "item-1", "{.metadata.finalizers[*]}", otherFinalizer)
		s.down("default").awaitCount(services, "item-", finalizedObjects)
	})
}

// The syncer is alive and slow to hear of the detach. It must neither follow kcp v0.11's order to remove
// everything, nor leave behind the finalizers that it puts back on current kcp.
func TestForcedOrphaningKeepsEveryCopy(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newFinalizedScene(t, env)
		began := time.Now()
		s.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionTrue, "")
		hold := s.syncer.Upstream.HoldWatches(proxy.Match{Resource: "synctargets"})
		pluginSays(t, env.Location.Client, "detach west --orphan --force", "west detached")
		s.up("default").awaitCount(services, "item-", finalizedObjects, unencumbered, "")
		outlastSweep(s, began)
		hold.Release()
		s.awaitUnready("workloads are left running")
		s.requireNoDeletes()
	})
}
