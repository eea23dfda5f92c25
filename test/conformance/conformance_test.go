//go:build conformance

// Package conformance runs Kubernetes' own conformance tests against a cluster, and then from a workspace. `make test-conformance` runs it.
package conformance

import (
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

var focus = flag.String("focus", `\[sig-(apps|auth|cli|network|node)\]`, "run the conformance tests whose names match this regular expression")

// goal is the share of the tests that pass in the cluster which must also pass from a workspace.
const goal = 0.75

func TestMain(m *testing.M) { os.Exit(framework.Main(m)) }

func TestConformance(t *testing.T) {
	framework.Must(t, exec.Command("ip", "link", "set", "lo", "up").Run())
	env := framework.NewPrivateEnv(t, servers.Current)

	// Most of those that fail here wait for a container, which the simulated node does not run.
	reference := suite{name: "cluster", env: env, client: developer(t, env), timeout: time.Minute, parallel: 24}
	passing := reference.run(t, listTests(t, *focus)).passed
	if len(passing) == 0 {
		t.Fatalf("no test that matches %q passes in the cluster itself", *focus)
	}

	got := suite{name: "workspace", env: env, client: tenant(env), timeout: 2 * time.Minute, parallel: 8}.run(t, passing)
	share := float64(len(got.passed)) / float64(len(passing))
	t.Logf("Of %d tests that pass in the cluster without an administrator, %d (%.0f%%) pass from a workspace. These do not:\n%s",
		len(passing), len(got.passed), 100*share, strings.Join(got.failures, "\n"))
	if share < goal {
		t.Errorf("the goal is %.0f%%", 100*goal)
	}
}

// developer may make namespaces and do anything in them, but is no administrator of the cluster.
func developer(t *testing.T, env *framework.Env) *framework.Client {
	lists, err := env.Cluster.Kube.Discovery().ServerPreferredNamespacedResources()
	framework.Must(t, err)
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "developer"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{rbacv1.VerbAll}},
		{APIGroups: []string{"storage.k8s.io", "networking.k8s.io"}, Resources: []string{"storageclasses", "ingressclasses"}, Verbs: []string{"get", "list", "watch"}},
	}}
	for _, list := range lists {
		resources, err := env.Cluster.Kube.Discovery().ServerResourcesForGroupVersion(list.GroupVersion)
		framework.Must(t, err)
		rule := rbacv1.PolicyRule{APIGroups: []string{schema.FromAPIVersionAndKind(list.GroupVersion, "").Group}, Verbs: []string{rbacv1.VerbAll}}
		for _, resource := range slices.DeleteFunc(resources.APIResources, func(r metav1.APIResource) bool { return !r.Namespaced }) {
			rule.Resources = append(rule.Resources, resource.Name)
		}
		if len(rule.Resources) > 0 {
			role.Rules = append(role.Rules, rule)
		}
	}
	_, err = env.Cluster.Kube.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	framework.Must(t, err)
	env.Cluster.Kubectl("create", "serviceaccount", "developer")
	env.Cluster.Kubectl("create", "clusterrolebinding", "developer", "--clusterrole=developer", "--serviceaccount=default:developer")
	access := env.Cluster.Access
	access.Token = strings.TrimSpace(env.Cluster.Kubectl("create", "token", "developer", "--duration=3h"))
	return env.NewClient(access)
}

// tenant owns a workspace on a location with the default settings, and goes through the gateway.
func tenant(env *framework.Env) *framework.Client {
	gateway := env.StartGateway(1)
	env.Register(framework.TargetOptions{Flags: gateway.SyncFlags()}).StartSyncer(framework.SyncerOptions{}).AwaitReady()
	workspace := env.NewTenant()
	// The tests read the cluster's IP family from this Service before they start.
	workspace.Apply(`{apiVersion: v1, kind: Service, metadata: {name: kubernetes}, spec: {ports: [{name: https, port: 443}]}}`)
	workspace.Kubectl("wait", "service/kubernetes", "--for=jsonpath={.spec.clusterIP}", "--timeout=2m")
	return env.NewClient(gateway.Through(0, workspace.Access))
}
