//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

const otherFinalizer = "example.com/other"

// One running Deployment, with another party's finalizer beside ours, goes through every way to detach. After each, the target is registered again.
func TestPluginDetachesInEveryWay(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		options := sceneOptions{resources: []string{"jobs"}}
		s := newScene(t, env, options)
		s.act("bind returns once the APIs work", bindReturnsOnceTheAPIsWork)
		up := s.up("default")
		up.await(deployments, "web", "{.status.readyReplicas}", "1")
		s.tenant.Kubectl("wait", "job/once", "--for=condition=Complete", "--timeout=2m")
		s.tenant.Kubectl("patch", "deployment", "web", "--type=json", "-p", `[{"op":"add","path":"/metadata/finalizers/-","value":"`+otherFinalizer+`"}]`)
		uid := string(s.down("default").get(deployments, "web").GetUID())

		for i, way := range []struct {
			name   string
			detach func(*scene)
		}{{"orphan", detachAndOrphan}, {"force", detachByForce}, {"force after a plain delete", detachAfterADelete}} {
			s.act(way.name, way.detach)
			requireReleased(s)
			s.down("default").require(deployments, "web", "{.metadata.uid}", uid)

			again := prepareScene(t, env, options)
			s.target, s.syncer = again.target, again.syncer
			s.syncer.Start()
			up.patch(deployments, "web", fmt.Sprintf(`{"spec":{"replicas":%d}}`, i+2))
			up.await(deployments, "web", "{.status.readyReplicas}", fmt.Sprint(i+2))
			up.awaitText(jobs, "once", "{.metadata.finalizers}", s.target.Finalizer())
			s.down("default").require(deployments, "web", "{.metadata.uid}", uid)
		}
		s.act("remove", detachAndRemove)
	}, framework.EarlyStart)
}

func requireReleased(s *scene) {
	s.t.Helper()
	s.up("default").await(deployments, "web", "{.metadata.finalizers[*]}", otherFinalizer)
	s.up("default").await(jobs, "once", "{.metadata.finalizers[*]}", "")
}

func detachAndOrphan(s *scene) {
	pluginSays(s.t, s.env.Location.Client, "detach west --orphan", "west detached")
	requireReleased(s)
	s.syncer.Stop()
}

func detachByForce(s *scene) {
	s.syncer.Kill()
	pluginRefuses(s.t, s.env.Location.Client, "detach west --timeout=1s", "--force", "run the same command")
	pluginSays(s.t, s.env.Location.Client, "detach west --force", "may remain", "deployments.apps default/web", workload.LabelTarget+"="+s.target.Key())
}

func detachAfterADelete(s *scene) {
	operator := s.env.Location.Client
	s.syncer.Kill()
	operator.Kubectl("delete", "synctarget", "west")
	if s.env.IsV011() {
		pluginSays(s.t, operator, "detach west --force", "Nothing to detach")
		return
	}
	pluginRefuses(s.t, operator, "detach west", "detach west --force")
	pluginSays(s.t, operator, "detach west --force", "west detached")
}

func detachAndRemove(s *scene) {
	operator := s.env.Location.Client
	pluginSays(s.t, operator, "detach west --dry-run", "delete its copies", "deployments.apps default/web", "Nothing was changed")
	if target := s.target.Get(); target.Spec.Unschedulable || target.Annotations[workload.AnnotationDetach] != "" {
		s.t.Fatal("the dry run changed the target")
	}

	down := s.down("default")
	pluginSays(s.t, operator, "detach west", "west detached", "kubectl delete namespace/"+s.target.Namespace())
	framework.Must(s.t, down.lacks(deployments, "web")())
	requireReleased(s)
	if left := operator.Kubectl("get", "synctargets,clusterroles,clusterrolebindings,roles,serviceaccounts,secrets", "-o", "name"); strings.Contains(left, "west") {
		s.t.Errorf("left in the location:\n%s", left)
	}
	pluginSays(s.t, operator, "detach west", "Nothing to detach")
}

func interruptedDetachKeepsItsMode(s *scene) {
	operator := s.env.Location.Client
	pluginRefuses(s.t, operator, "detach west --orphan --timeout=0", "not running")
	pluginRefuses(s.t, operator, "detach west --timeout=0", "Going on with --orphan")
	if got := s.target.Get(); got.Annotations[workload.AnnotationDetach] != workload.DetachOrphan || !got.Spec.Unschedulable {
		s.t.Fatalf("the target has %v and %+v", got.Annotations, got.Spec)
	}
	pluginRefuses(s.t, operator, "uncordon west", "being detached")

	got := s.env.Register(framework.TargetOptions{}).Get()
	if got.Annotations[workload.AnnotationDetach] != "" || got.Spec.Unschedulable || got.Spec.EvictAfter != nil {
		s.t.Errorf("after sync the target has %v and %+v", got.Annotations, got.Spec)
	}
}
