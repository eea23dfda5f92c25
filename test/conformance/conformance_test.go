//go:build conformance

// Package conformance runs Kubernetes' own conformance tests against a cluster, and then from a workspace. `make test-conformance` runs it.
package conformance

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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

var (
	focus   = flag.String("focus", "", "run only the conformance tests whose names match this regular expression")
	earlier = flag.String("reference", "", "the cluster-passed.txt of an earlier run, in place of running the tests in the cluster again")
)

const groups = `\[sig-(apps|auth|cli|network|node)\]`

// needContainers names tests that cannot pass on the simulated node, and need no image but those of writeImages.
var needContainers = strings.Join([]string{
	`(ConfigMap|Secrets) should be consumable .*env`, `node\] (Containers|Downward API|Ephemeral Containers|InitContainer) `,
	`Variable Expansion should allow`, `Kubelet when scheduling .*(logs|hostAliases)`, `Pods should .*(websockets|readiness gates|for services|activeDeadline)`,
	`Security Context (should|.*uid 65534|.*writable)`, `termination message from`, `ServiceAccounts should mount`, `Kubectl logs`,
	`Proxy version v1 A set`, `DNS should support configurable`, `should serve a basic (image|endpoint)`, `Job should (adopt|delete|.*on exit code)`,
}, "|")

// goal is the share of the tests that pass in the cluster which must also pass from a workspace.
const goal = 0.9

func TestMain(m *testing.M) { os.Exit(framework.Main(m)) }

func TestSimulatedNode(t *testing.T) {
	framework.Must(t, servers.SetUpNodeNetwork(t.Context()))
	// kcp does not start on loopback without a default route. This one leads nowhere.
	framework.Must(t, exec.Command("ip", "route", "add", "default", "via", servers.NodeIPv4).Run())
	env := framework.NewPrivateEnv(t, servers.Current)
	// Most of those that fail in the cluster wait for a container, which this node does not run.
	compare(t, onThisMachine, listTests(t, groups), suite{env: env, timeout: time.Minute, parallel: 24}, suite{env: env, timeout: 2 * time.Minute, parallel: 8})
}

func TestRealNode(t *testing.T) {
	env := framework.NewNodeEnv(t, writeImages(t), servers.Path("bin", "node", "probe.tar"), servers.Path("bin", "node", "first.tar"))
	each := suite{env: env, timeout: 5 * time.Minute, parallel: 4}
	compare(t, asPod, listTests(t, groups, needContainers), each, each)
}

// TestShare adds up the halves that have run.
func TestShare(t *testing.T) {
	files, _ := filepath.Glob(tallyFile("*"))
	var all tally
	for _, file := range files {
		var half tally
		data, err := os.ReadFile(file)
		framework.Must(t, errors.Join(err, json.Unmarshal(data, &half)))
		all = tally{all.Cluster + half.Cluster, all.Workspace + half.Workspace}
	}
	t.Log(all)
	if all.Cluster == 0 || float64(all.Workspace) < goal*float64(all.Cluster) {
		t.Errorf("the goal is %.0f%%", 100*goal)
	}
}

// tally counts the tests that pass.
type tally struct{ Cluster, Workspace int }

func (t tally) String() string {
	return fmt.Sprintf("Of %d tests that pass in the cluster without an administrator, %d (%.1f%%) pass from a workspace.",
		t.Cluster, t.Workspace, 100*float64(t.Workspace)/float64(t.Cluster))
}

func tallyFile(half string) string { return servers.Path(".test", "conformance-"+half+".json") }

func compare(t *testing.T, start startSyncer, names []string, cluster, workspace suite) {
	cluster.name, cluster.client = "cluster", developer(t, cluster.env)
	passing := passingIn(t, cluster, names)
	if len(passing) == 0 {
		t.Fatalf("no test that matches %q passes in the cluster itself", *focus)
	}
	workspace.name, workspace.client = "workspace", tenant(workspace.env, start)
	got := workspace.run(t, passing)
	half := tally{Cluster: len(passing), Workspace: len(got.passed)}
	t.Logf("%v\n%s", half, strings.Join(got.failures, "\n"))
	data, err := json.Marshal(half)
	framework.Must(t, errors.Join(err, os.WriteFile(tallyFile(t.Name()), data, 0o600)))
}

func passingIn(t *testing.T, cluster suite, names []string) []string {
	if *earlier == "" {
		return cluster.run(t, names).passed
	}
	passed, err := os.ReadFile(servers.FromRoot(*earlier))
	framework.Must(t, err)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(string(passed), name+"\n") })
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

type startSyncer func(env *framework.Env, flags []string)

func onThisMachine(env *framework.Env, flags []string) {
	syncer := env.Register(framework.TargetOptions{Flags: append(flags, "--replicas=0")}).NewSyncer(framework.SyncerOptions{Flags: []string{"--workload-server=" + env.KCP.Admin.URL}})
	syncer.BypassDownstreamProxy()
	syncer.Start()
	syncer.AwaitReady()
}

func asPod(env *framework.Env, flags []string) {
	target := env.Register(framework.TargetOptions{Flags: append(flags, "--syncer-image=localhost/kcp-syncer:first", "--replicas=1")})
	env.Cluster.Kubectl("rollout", "status", "deployment/"+target.SyncerID(), "-n", target.Namespace())
	target.AwaitCondition("Ready", "True", "")
}

// tenant owns a workspace on a location with the default settings, and goes through the gateway.
func tenant(env *framework.Env, start startSyncer) *framework.Client {
	gateway := env.StartGateway(1)
	start(env, gateway.SyncFlags())
	workspace := env.NewTenant()
	// The tests read the cluster's IP family from this Service before they start.
	workspace.Apply(`{apiVersion: v1, kind: Service, metadata: {name: kubernetes}, spec: {ports: [{name: https, port: 443}]}}`)
	workspace.Kubectl("wait", "service/kubernetes", "--for=jsonpath={.spec.clusterIP}", "--timeout=2m")
	return env.NewClient(gateway.Through(0, workspace.Access))
}
