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

func TestPluginWorksWithoutASyncer(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s := &scene{t: t, env: env}
		s.act("bad input", badInputWritesNothing)
		s.target = env.Register(framework.TargetOptions{Resources: []string{"DaemonSet.apps", " pdb"}, Labels: []string{"region=eu"}})
		s.act("the least rights", syncGrantsTheLeast)
		s.act("cordon, drain and list", cordonDrainAndList)
		s.act("through kubectl", kubectlRunsAndCompletes)
		s.act("held deletions", onlyShownDeletionsAreApproved)
		s.act("an interrupted detach", interruptedDetachKeepsItsMode)
		s.act("who may bind", bindExplainsWhoCanAllowIt)
		if !env.IsV011() {
			s.act("binding again", bindKeepsTheSelectorAndRenewsClaims)
		}
	})
}

func syncGrantsTheLeast(s *scene) {
	s.env.Cluster.Kubectl("apply", "--validate=strict", "-f", s.target.ManifestFile)
	if !syncerMay(s.t, s.target, "patch", "apps", "deployments") || !syncerMay(s.t, s.target, "create", "apps", "daemonsets") ||
		!syncerMay(s.t, s.target, "delete", "policy", "poddisruptionbudgets") {
		s.t.Error("the syncer cannot write a synced resource")
	}
	if syncerMay(s.t, s.target, "update", "apps", "deployments") || syncerMay(s.t, s.target, "create", "rbac.authorization.k8s.io", "clusterroles") {
		s.t.Error("the syncer has rights that it does not need")
	}

	syncer := syncerAccess(s.env, s.target)
	syncer.Kubectl("get", "synctarget", "west")
	syncer.Kubectl("get", "apiresourceimports")
	for _, command := range []string{"get secrets", "delete synctarget west", "create namespace x"} {
		if _, err := syncer.TryKubectl(strings.Fields(command)...); err == nil || !strings.Contains(err.Error(), "forbidden") {
			s.t.Errorf("kubectl %s as the syncer: %v", command, err)
		}
	}
	if info, err := os.Stat(s.target.ManifestFile); err != nil || info.Mode().Perm() != 0o600 {
		s.t.Errorf("the manifest is not private: %v, %v", info, err)
	}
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

func badInputWritesNothing(s *scene) {
	pluginRefuses(s.t, s.env.Location.Client, "sync west --syncer-image=image -o - --resources=widgets,deploymnts.apps", `"widgets"`, `"deploymnts.apps"`)
	pluginRefuses(s.t, s.env.Location.Client, "sync west --syncer-image=image -o "+filepath.Join(s.env.Dir, "absent", "west.yaml"), "--output-file")
	pluginSays(s.t, s.env.Location.Client, "list", "No sync targets")
	pluginRefuses(s.t, s.env.Cluster.Client, "list", "is not a kcp workspace")
	pluginRefuses(s.t, s.env.NewClient(s.env.KCP.Workspace("root:absent")), "list", "root:absent does not exist")
}

func cordonDrainAndList(s *scene) {
	operator := s.env.Location.Client
	if result := operator.RunPlugin("cordon", "west"); result.Err != nil || strings.Contains(result.Stderr, "evicts") != s.env.IsV011() {
		s.t.Fatalf("cordon gave %+v", result)
	}
	pluginSays(s.t, operator, "cordon west", "west already cordoned")
	pluginSays(s.t, operator, "list", "NotReady,Cordoned", "never", "region=eu")
	pluginSays(s.t, operator, "drain west", "west draining")
	pluginSays(s.t, operator, "drain west", "west already draining")
	var list struct{ Items []workload.SyncTarget }
	framework.Must(s.t, json.Unmarshal([]byte(operator.Plugin("list", "-o", "json")), &list))
	if len(list.Items) != 1 || !list.Items[0].Spec.Unschedulable || list.Items[0].Spec.EvictAfter == nil {
		s.t.Errorf("listed %+v", list.Items)
	}
	pluginSays(s.t, operator, "uncordon west", "west uncordoned")
	pluginSays(s.t, operator, "uncordon west", "west already uncordoned")
	if spec := s.target.Get().Spec; spec.Unschedulable || spec.EvictAfter != nil {
		s.t.Errorf("after uncordon the spec is %+v", spec)
	}
	pluginSays(s.t, operator, "list -o yaml", "kind: SyncTarget")
	pluginSays(s.t, operator, "list -l region=us", "No sync targets")
	pluginRefuses(s.t, operator, "drain wets", `no sync target "wets"`, "it has west")
}

func kubectlRunsAndCompletes(s *scene) {
	requireTexts(s.t, s.env.Location.Kubectl("kcp", "workload", "list"), "west")
	framework.Must(s.t, os.Symlink(servers.Path("bin", "kubectl-kcp-workload"), filepath.Join(s.env.Dir, "kubectl_complete-kcp-workload")))
	result := s.env.Location.Run(framework.Command{
		Path: servers.KubeTool("kubectl"), Args: []string{"__complete", "kcp", "workload", "cordon", "w"},
		Env: []string{"PATH=" + s.env.Dir + string(os.PathListSeparator) + servers.Path("bin")},
	})
	framework.Must(s.t, result.Err)
	requireTexts(s.t, result.Stdout, "west\n")
}

func onlyShownDeletionsAreApproved(s *scene) {
	operator := s.env.Location.Client
	pluginSays(s.t, operator, "held-deletions west --approve", "holding no deletions")
	conditions, err := json.Marshal([]workload.Condition{{
		Type: workload.ConditionDeletionsAllowed, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now(),
		Message: workload.HeldMessage("abc123", "2 deletions are held", []string{"configmaps shop/a", "configmaps shop/b"}),
	}})
	framework.Must(s.t, err)
	framework.Eventually(s.t, "the condition is stored", func() error {
		operator.Kubectl("patch", "synctarget", "west", "--subresource=status", "--type=merge", "-p", `{"status":{"conditions":`+string(conditions)+`}}`)
		if c := s.target.Get().Condition(workload.ConditionDeletionsAllowed); c.Type == "" {
			return fmt.Errorf("kcp replaced it")
		}
		return nil
	})

	pluginSays(s.t, operator, "held-deletions west", "configmaps shop/b", "--approve --digest abc123")
	pluginRefuses(s.t, operator, "held-deletions west --approve --digest older", "nothing was approved")
	if got := s.target.Get().Annotations[workload.AnnotationApprovedDeletions]; got != "" {
		s.t.Fatalf("%q was approved", got)
	}
	pluginSays(s.t, operator, "held-deletions west --approve", "deletions approved")
	if got := s.target.Get().Annotations[workload.AnnotationApprovedDeletions]; got != "abc123" {
		s.t.Errorf("%q was approved", got)
	}
}
