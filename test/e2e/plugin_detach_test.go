//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

// detachScene is a running Deployment, with another party's finalizer beside ours.
type detachScene struct {
	t      *testing.T
	target *framework.Target
	syncer *framework.Syncer
	tenant *framework.Workspace
}

const otherFinalizer = "example.com/other"

func newDetachScene(t *testing.T, env *framework.Env) *detachScene {
	s := &detachScene{t: t, target: env.Register(framework.TargetOptions{Lean: true, Resources: []string{"jobs"}})}
	s.syncer = s.target.StartSyncer(framework.SyncerOptions{})
	s.tenant = env.NewTenant()
	s.tenant.Kubectl("create", "deployment", "web", "--image=nginx")
	s.tenant.Kubectl("create", "job", "once", "--image=busybox")
	s.tenant.Kubectl("wait", "deployment/web", "--for=condition=Available", "--timeout=2m")
	s.tenant.Kubectl("wait", "job/once", "--for=condition=Complete", "--timeout=2m")
	s.tenant.Kubectl("patch", "deployment", "web", "--type=json", "-p", `[{"op":"add","path":"/metadata/finalizers/-","value":"`+otherFinalizer+`"}]`)
	return s
}

// copyUID returns the UID of the Deployment's copy, or "" if there is none.
func (s *detachScene) copyUID() string {
	return s.target.Cluster.Kubectl("get", "deployment", "web", "-n", s.target.DownstreamNamespace(s.tenant, "default"), "--ignore-not-found", "-o", "jsonpath={.metadata.uid}")
}

func (s *detachScene) requireReleased() {
	s.t.Helper()
	framework.Eventually(s.t, "the tenant has its objects, without our finalizer", func() error {
		got, err := s.tenant.TryKubectl("get", "deployment/web", "job/once", "-o", "jsonpath={.items[*].metadata.finalizers[*]}")
		if err == nil && got != otherFinalizer {
			err = fmt.Errorf("the finalizers are %q", got)
		}
		return err
	})
}

func TestPluginDetachRemovesCopiesAndThenAccess(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newDetachScene(t, env)
		operator := env.Location.Client
		pluginSays(t, operator, "detach west --dry-run", "delete its copies", "deployments.apps default/web", "Nothing was changed")
		if target := s.target.Get(); target.Spec.Unschedulable || target.Annotations[workload.AnnotationDetach] != "" {
			t.Fatal("the dry run changed the target")
		}

		pluginSays(t, operator, "detach west", "west detached", "kubectl delete namespace/"+s.target.Namespace())
		if s.copyUID() != "" {
			t.Error("the copy is still there")
		}
		s.requireReleased()
		if left := operator.Kubectl("get", "synctargets,clusterroles,clusterrolebindings,roles,serviceaccounts,secrets", "-o", "name"); strings.Contains(left, "west") {
			t.Errorf("left in the location:\n%s", left)
		}
		pluginSays(t, operator, "detach west", "Nothing to detach")
	})
}

func TestPluginDetachOrphansForALaterSync(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newDetachScene(t, env)
		uid := s.copyUID()
		pluginSays(t, env.Location.Client, "detach west --orphan", "west detached")
		s.requireReleased()
		s.syncer.Stop()

		s.target = env.Register(framework.TargetOptions{Lean: true, Resources: []string{"jobs"}})
		s.target.StartSyncer(framework.SyncerOptions{})
		s.tenant.Kubectl("scale", "deployment/web", "--replicas=2")
		s.tenant.Kubectl("wait", "deployment/web", "--for=jsonpath={.status.readyReplicas}=2", "--timeout=3m")
		if got := s.copyUID(); got != uid {
			t.Errorf("the copy's UID went from %q to %q", uid, got)
		}
	})
}

func TestPluginForcedDetachNeedsOnlyKCP(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newDetachScene(t, env)
		s.syncer.Kill()
		pluginRefuses(t, env.Location.Client, "detach west --timeout=1s", "--force", "run the same command")
		pluginSays(t, env.Location.Client, "detach west --force", "may remain", "deployments.apps default/web", workload.LabelTarget+"="+s.target.Key())
		s.requireReleased()
		if s.copyUID() == "" {
			t.Error("the copy is gone, though no syncer ran")
		}
	})
}

func TestPluginForcedDetachFollowsAPlainDelete(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := newDetachScene(t, env)
		s.syncer.Kill()
		env.Location.Kubectl("delete", "synctarget", "west")
		if !env.IsV011() {
			pluginRefuses(t, env.Location.Client, "detach west", "detach west --force")
		}
		pluginSays(t, env.Location.Client, "detach west --force", map[bool]string{false: "west detached", true: "Nothing to detach"}[env.IsV011()])
		s.requireReleased()
	})
}

func TestPluginInterruptedDetachKeepsItsModeOrIsCalledOff(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{})
		operator := env.Location.Client
		pluginRefuses(t, operator, "detach west --orphan --timeout=0", "not running")
		pluginRefuses(t, operator, "detach west --timeout=0", "Going on with --orphan")
		if got := target.Get(); got.Annotations[workload.AnnotationDetach] != workload.DetachOrphan || !got.Spec.Unschedulable {
			t.Fatalf("the target has %v and %+v", got.Annotations, got.Spec)
		}
		pluginRefuses(t, operator, "uncordon west", "being detached")

		got := env.Register(framework.TargetOptions{}).Get()
		if got.Annotations[workload.AnnotationDetach] != "" || got.Spec.Unschedulable || got.Spec.EvictAfter != nil {
			t.Errorf("after sync the target has %v and %+v", got.Annotations, got.Spec)
		}
	})
}
