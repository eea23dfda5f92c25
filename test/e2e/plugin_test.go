//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

// pluginSays requires the plugin to succeed and print each text.
func pluginSays(t *testing.T, c *framework.Client, command string, texts ...string) {
	t.Helper()
	result := c.RunPlugin(strings.Fields(command)...)
	framework.Must(t, result.Err)
	requireTexts(t, result.Stdout+result.Stderr, texts...)
}

// pluginRefuses requires the plugin to fail and print each text.
func pluginRefuses(t *testing.T, c *framework.Client, command string, texts ...string) {
	t.Helper()
	result := c.RunPlugin(strings.Fields(command)...)
	if result.Err == nil {
		t.Fatalf("%s succeeded:\n%s", command, result.Stdout)
	}
	requireTexts(t, result.Stderr, texts...)
}

func requireTexts(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Fatalf("%q is missing from:\n%s", text, output)
		}
	}
}

// syncerAccess returns a client with the manifest's kcp credentials, in the location workspace.
func syncerAccess(env *framework.Env, target *framework.Target) *framework.Client {
	config := target.Manifest.Kubeconfig
	current := config.Contexts[config.CurrentContext]
	cluster := config.Clusters[current.Cluster]
	return env.NewClient(servers.Access{
		URL: cluster.Server + "/clusters/" + target.Identity.Cluster, CA: cluster.CertificateAuthorityData, Token: config.AuthInfos[current.AuthInfo].Token,
	})
}

func syncerMay(t *testing.T, target *framework.Target, verb, group, resource string) bool {
	t.Helper()
	review, err := target.Cluster.Kube.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + target.Namespace() + ":" + target.SyncerID(),
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource},
		},
	}, metav1.CreateOptions{})
	framework.Must(t, err)
	return review.Status.Allowed
}

func TestPluginSyncGrantsTheLeastOnBothSides(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{Resources: []string{"DaemonSet.apps", " pdb"}})
		if !syncerMay(t, target, "patch", "apps", "deployments") || !syncerMay(t, target, "create", "apps", "daemonsets") ||
			!syncerMay(t, target, "delete", "policy", "poddisruptionbudgets") {
			t.Error("the syncer cannot write a synced resource")
		}
		if syncerMay(t, target, "update", "apps", "deployments") || syncerMay(t, target, "create", "rbac.authorization.k8s.io", "clusterroles") {
			t.Error("the syncer has rights that it does not need")
		}

		syncer := syncerAccess(env, target)
		syncer.Kubectl("get", "synctarget", "west")
		syncer.Kubectl("get", "apiresourceimports")
		for _, command := range []string{"get secrets", "delete synctarget west", "create namespace x"} {
			if _, err := syncer.TryKubectl(strings.Fields(command)...); err == nil || !strings.Contains(err.Error(), "forbidden") {
				t.Errorf("kubectl %s as the syncer: %v", command, err)
			}
		}
		if info, err := os.Stat(target.ManifestFile); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the manifest is not private: %v, %v", info, err)
		}
	})
}

func TestPluginManifestMeetsRestrictedPodSecurity(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		namespace := env.Unique("restricted")
		env.Cluster.Kubectl("create", "namespace", namespace)
		env.Cluster.Kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
		target := env.Register(framework.TargetOptions{Flags: []string{"-n", namespace, "--replicas=2"}})
		env.Cluster.Kubectl("wait", "-n", namespace, "deployment/"+target.SyncerID(), "--for=jsonpath={.status.readyReplicas}=2", "--timeout=2m")
	})
}

func TestPluginSyncAgainKeepsEarlierChoices(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		first := env.Register(framework.TargetOptions{
			Resources: []string{"daemonsets"}, Labels: []string{"region=eu", "tier=gold"}, Flags: []string{"-n", env.Unique("own")},
		})
		again := env.Register(framework.TargetOptions{})
		before, _ := os.ReadFile(first.ManifestFile)
		if after, _ := os.ReadFile(again.ManifestFile); string(before) != string(after) {
			t.Error("running sync again with no flags changed the manifest")
		}

		more := env.Register(framework.TargetOptions{Resources: []string{"pdb"}, Labels: []string{"tier-", "zone=a"}})
		args := strings.Join(more.Manifest.Deployment.Spec.Template.Spec.Containers[0].Args, " ")
		requireTexts(t, args, "--resources=daemonsets.apps", "--resources=poddisruptionbudgets.policy", "--sync-target-uid="+string(first.UID))
		if labels := more.Get().Labels; labels["region"] != "eu" || labels["zone"] != "a" || labels["tier"] != "" {
			t.Errorf("labels are %v", labels)
		}
		syncerAccess(env, first).Kubectl("get", "synctarget", "west")

		only := env.Register(framework.TargetOptions{Resources: []string{"pdb"}, Flags: []string{"--replace-resources"}})
		if slices.Contains(only.Manifest.Deployment.Spec.Template.Spec.Containers[0].Args, "--resources=daemonsets.apps") {
			t.Error("--replace-resources kept an earlier resource")
		}
	})
}

func TestPluginSyncTakesOverFromTheStockPlugin(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		stock := env.Register(framework.TargetOptions{StockPlugin: true})
		ours := env.Register(framework.TargetOptions{})
		for i, object := range stock.Manifest.Objects {
			if got := ours.Manifest.Objects[i]; got.GetKind() != object.GetKind() || got.GetName() != object.GetName() {
				t.Errorf("object %d is %s %s, not %s %s", i, got.GetKind(), got.GetName(), object.GetKind(), object.GetName())
			}
		}
		syncerAccess(env, stock).Kubectl("get", "synctarget", "west")
	})
}

func TestPluginSyncEmbedsAnOperatorsKubeconfig(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		user := env.Location.AsUser()
		target := env.Register(framework.TargetOptions{Flags: []string{"--kcp-kubeconfig=" + user.Kubeconfig, "--kcp-user=" + servers.UserName}})
		syncer := syncerAccess(env, target)
		if syncer.Access.Token != user.Access.Token {
			t.Fatal("the manifest has other credentials")
		}
		framework.Eventually(t, "the user has the syncer's rights", func() error {
			_, err := syncer.TryKubectl("get", "synctarget", "west")
			return err
		})
		pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o -", "give it again")
	})
}

func TestPluginSyncWritesNothingOnBadInput(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o - --resources=widgets,deploymnts.apps", `"widgets"`, `"deploymnts.apps"`)
		pluginRefuses(t, env.Location.Client, "sync west --syncer-image=image -o "+filepath.Join(env.Dir, "absent", "west.yaml"), "--output-file")
		pluginSays(t, env.Location.Client, "list", "No sync targets")
		pluginRefuses(t, env.Cluster.Client, "list", "is not a kcp workspace")
		pluginRefuses(t, env.NewClient(env.KCP.Workspace("root:absent")), "list", "root:absent does not exist")
	})
}

func TestPluginCordonsDrainsAndLists(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{Labels: []string{"region=eu"}})
		operator := env.Location.Client
		if result := operator.RunPlugin("cordon", "west"); result.Err != nil || strings.Contains(result.Stderr, "evicts") != env.IsV011() {
			t.Fatalf("cordon gave %+v", result)
		}
		pluginSays(t, operator, "cordon west", "west already cordoned")
		pluginSays(t, operator, "list", "NotReady,Cordoned", "never", "region=eu")
		pluginSays(t, operator, "drain west", "west draining")
		pluginSays(t, operator, "drain west", "west already draining")
		var list struct{ Items []workload.SyncTarget }
		framework.Must(t, json.Unmarshal([]byte(operator.Plugin("list", "-o", "json")), &list))
		if len(list.Items) != 1 || !list.Items[0].Spec.Unschedulable || list.Items[0].Spec.EvictAfter == nil {
			t.Errorf("listed %+v", list.Items)
		}
		pluginSays(t, operator, "uncordon west", "west uncordoned")
		pluginSays(t, operator, "uncordon west", "west already uncordoned")
		if spec := target.Get().Spec; spec.Unschedulable || spec.EvictAfter != nil {
			t.Errorf("after uncordon the spec is %+v", spec)
		}
		pluginSays(t, operator, "list -o yaml", "kind: SyncTarget")
		pluginSays(t, operator, "list -l region=us", "No sync targets")
		pluginRefuses(t, operator, "drain wets", `no sync target "wets"`, "it has west")
	})
}

func TestPluginRunsAndCompletesThroughKubectl(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{})
		requireTexts(t, env.Location.Kubectl("kcp", "workload", "list"), "west")
		framework.Must(t, os.Symlink(servers.Path("bin", "kubectl-kcp-workload"), filepath.Join(env.Dir, "kubectl_complete-kcp-workload")))
		result := env.Location.Run(framework.Command{
			Path: servers.KubeTool("kubectl"), Args: []string{"__complete", "kcp", "workload", "cordon", "w"},
			Env: []string{"PATH=" + env.Dir + string(os.PathListSeparator) + servers.Path("bin")},
		})
		framework.Must(t, result.Err)
		requireTexts(t, result.Stdout, "west\n")
	})
}

func TestPluginApprovesOnlyTheDeletionsShown(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{})
		operator := env.Location.Client
		pluginSays(t, operator, "held-deletions west --approve", "holding no deletions")
		conditions, err := json.Marshal([]workload.Condition{{
			Type: workload.ConditionDeletionsAllowed, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now(),
			Message: workload.HeldMessage("abc123", "2 deletions are held", []string{"configmaps shop/a", "configmaps shop/b"}),
		}})
		framework.Must(t, err)
		framework.Eventually(t, "the condition is stored", func() error {
			operator.Kubectl("patch", "synctarget", "west", "--subresource=status", "--type=merge", "-p", `{"status":{"conditions":`+string(conditions)+`}}`)
			if c := target.Get().Condition(workload.ConditionDeletionsAllowed); c.Type == "" {
				return fmt.Errorf("kcp replaced it")
			}
			return nil
		})

		pluginSays(t, operator, "held-deletions west", "configmaps shop/b", "--approve --digest abc123")
		pluginRefuses(t, operator, "held-deletions west --approve --digest older", "nothing was approved")
		if got := target.Get().Annotations[workload.AnnotationApprovedDeletions]; got != "" {
			t.Fatalf("%q was approved", got)
		}
		pluginSays(t, operator, "held-deletions west --approve", "deletions approved")
		if got := target.Get().Annotations[workload.AnnotationApprovedDeletions]; got != "abc123" {
			t.Errorf("%q was approved", got)
		}
	})
}

func TestPluginBindExplainsWhoCanAllowIt(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{})
		tenant := env.NewWorkspace()
		tenant.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=cluster-admin", "--user="+servers.UserName)
		user := tenant.AsUser()
		bind := fmt.Sprintf("bind %s --apiexports=%[1]s:kubernetes --timeout=0", env.Location.Path)
		pluginRefuses(t, user, bind, "you may not bind", "--clusterrole=workload-bind")

		env.Location.Kubectl("create", "clusterrolebinding", "user", "--clusterrole=workload-bind", "--user="+servers.UserName)
		framework.Eventually(t, "the user may bind", func() error {
			_, err := user.TryPlugin(strings.Fields(bind)...)
			return err
		})
		pluginRefuses(t, user, bind+" --timeout=2s", "to offer an API")
	})
}

func TestPluginBindKeepsTheSelectorAndRenewsClaims(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{})
		tenant := env.NewWorkspace()
		binding := func(jsonPath string) string {
			return tenant.Kubectl("get", "apibinding", "kubernetes", "-o", "jsonpath="+jsonPath)
		}
		const selector = `{.metadata.annotations.workload\.kcp\.io/selector}`
		tenant.Bind("--timeout=0", "--selector=region = eu")
		tenant.Kubectl("patch", "apibinding", "kubernetes", "--type=json", "-p", `[{"op":"replace","path":"/spec/permissionClaims/1/state","value":"Rejected"}]`)
		tenant.Bind("--timeout=0")
		if got := binding(selector + " {.spec.permissionClaims[*].state}"); got != "region=eu Accepted Accepted Accepted Accepted" {
			t.Errorf("the binding has %q", got)
		}
		tenant.Bind("--timeout=0", "--selector=")
		if got := binding(selector); got != "" {
			t.Errorf("the selector is still %q", got)
		}
		pluginRefuses(t, tenant.Client, "bind root:elsewhere", "already binds "+env.Location.Path)
	})
}

func TestPluginBindReturnsOnceTheAPIsWork(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		env.Register(framework.TargetOptions{Lean: true, Resources: []string{"jobs"}}).StartSyncer(framework.SyncerOptions{})
		tenant := env.NewTenant()
		tenant.Kubectl("create", "deployment", "web", "--image=nginx")
		tenant.Kubectl("create", "job", "once", "--image=busybox")
		bindings := tenant.Kubectl("get", "apibindings", "-o", "name")
		pluginSays(t, tenant.Client, "bind "+env.Location.Path, "deployments.apps", "jobs.batch")
		if again := tenant.Kubectl("get", "apibindings", "-o", "name"); again != bindings {
			t.Errorf("binding again turned\n%s\ninto\n%s", bindings, again)
		}
		pluginSays(t, env.Location.Client, "list", " Ready ")
	})
}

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
