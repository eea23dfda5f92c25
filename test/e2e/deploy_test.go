//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/launch"
	"github.com/syncer/syncer/test/framework/servers"
)

var chart = servers.Path("deploy", "chart")

// forms are the three ways to install one target, made as docs/install.md says.
type forms struct {
	manifest, overlay string
	helmFlags         []string
}

func writeForms(t *testing.T, env *framework.Env, name string, flags ...string) forms {
	t.Helper()
	dir := filepath.Join(env.Dir, env.Unique("forms"))
	framework.Must(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(servers.Path("deploy"))))
	f := forms{manifest: filepath.Join(dir, "manifest.yaml"), overlay: filepath.Join(dir, "examples", "kustomize")}
	example, err := os.ReadFile(servers.Path("examples", "kustomize", "kustomization.yaml"))
	framework.Must(t, err)
	framework.Must(t, os.MkdirAll(filepath.Join(f.overlay, "target"), 0o700))
	framework.Must(t, os.WriteFile(filepath.Join(f.overlay, "kustomization.yaml"), example, 0o600))

	values, component, credentials := filepath.Join(dir, "values.yaml"), filepath.Join(f.overlay, "target", "kustomization.yaml"), filepath.Join(f.overlay, "kcp.kubeconfig")
	f.helmFlags = []string{"--namespace=kube-system", "--values=" + values, "--set-file=kubeconfig=" + credentials}
	sync := slices.Concat([]string{"sync", name, "--syncer-image=example.com/syncer:test"}, flags)
	env.Location.Plugin(append(sync, "-o", f.manifest)...)
	env.Location.Plugin(append(sync, "-o", values, "--format=helm")...)
	env.Location.Plugin(append(sync, "-o", component, "--format=kustomize", "--credentials-file", credentials)...)
	return f
}

func parseForm(t *testing.T, text string) *launch.Manifest {
	t.Helper()
	manifest, err := launch.ParseManifest([]byte(text))
	framework.Must(t, err)
	return manifest
}

func objectsByName(manifest *launch.Manifest) map[string]map[string]any {
	objects := map[string]map[string]any{}
	for _, object := range manifest.Objects {
		// kustomize wraps base64 in lines.
		if data, ok := object.Object["data"].(map[string]any); ok {
			data["kubeconfig"] = strings.ReplaceAll(fmt.Sprint(data["kubeconfig"]), "\n", "")
		}
		objects[object.GetKind()+"/"+object.GetName()] = object.Object
	}
	return objects
}

// requireAgreement compares every field. Helm alone leaves out a namespace that the operator chose, or uninstalling would delete it.
func (f forms) requireAgreement(t *testing.T, c *framework.Client, chosenNamespace string) {
	t.Helper()
	text, err := os.ReadFile(f.manifest)
	framework.Must(t, err)
	want := objectsByName(parseForm(t, string(text)))
	if diff := cmp.Diff(want, objectsByName(parseForm(t, c.Kubectl("kustomize", f.overlay)))); diff != "" {
		t.Errorf("-manifest +kustomize:\n%s", diff)
	}
	delete(want, "Namespace/"+chosenNamespace)
	if diff := cmp.Diff(want, objectsByName(parseForm(t, c.Helm(append([]string{"template", chart}, f.helmFlags...)...)))); diff != "" {
		t.Errorf("-manifest +Helm:\n%s", diff)
	}
}

func TestManifestOverlayAndChartAgreeAndRun(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{})
		cluster, f := env.Cluster.Client, writeForms(t, env, s.target.Name)
		f.requireAgreement(t, cluster, "")
		s.requireInstallWorks("manifest")
		s.requireDrainsGoOn()
		s.syncer.Stop()
		cluster.Kubectl("delete", "--ignore-not-found", "-f", f.manifest)

		cluster.Kubectl("apply", "-k", f.overlay)
		s.startInstalled(cluster.Kubectl("kustomize", f.overlay))
		s.requireInstallWorks("overlay")
		s.syncer.Stop()
		cluster.Kubectl("delete", "--ignore-not-found", "-k", f.overlay)

		release := env.Unique("syncer")
		cluster.Helm(append([]string{"upgrade", "--install", release, chart, "--wait", "--set=monitoring.dashboard=true"}, f.helmFlags...)...)
		s.startInstalled(cluster.Helm("get", "manifest", release, "--namespace=kube-system"))
		s.requireInstallWorks("chart")
		s.syncer.Stop()
		cluster.Helm("uninstall", release, "--namespace=kube-system")

		writeForms(t, env, s.target.Name, "--replicas=0", "--syncer-arg=--leader-elect=false", "--syncer-arg=--x=$(A): {{ b }}\n---\n# 'ü\"").requireAgreement(t, cluster, "")
		writeForms(t, env, s.target.Name, "--replicas=3", "--syncer-arg=", "--namespace=123", "--resources=pdb,sts", "--qps=2.5", tunnelGate).requireAgreement(t, cluster, "123")
	})
}

// startInstalled starts a syncer with the arguments, credentials and ServiceAccount of what was installed.
func (s *scene) startInstalled(manifest string) {
	s.target.Manifest = parseForm(s.t, manifest)
	s.syncer = s.target.StartSyncer(framework.SyncerOptions{})
	s.syncer.AwaitReady()
}

// requireInstallWorks wants a workload synced with no right missing, and the pods of syncer and resolver admitted as restricted.
func (s *scene) requireInstallWorks(form string) {
	s.t.Helper()
	s.up("default").create(deployments, deploymentYAML(form, 1))
	s.up("default").await(deployments, form, "{.status.availableReplicas}", "1")
	own := place{s.t, s.env.Cluster.Client, s.target.Namespace()}
	s.down("").require(namespaces, own.namespace, `{.metadata.labels.pod-security\.kubernetes\.io/enforce}`, "restricted")
	own.await(deployments, s.target.SyncerID(), "{.status.readyReplicas}", "2")
	own.await(deployments, s.target.Resolver(), "{.status.readyReplicas}", "2")
	if log := s.syncer.Log(); strings.Contains(log, "for lack of RBAC") {
		s.t.Errorf("the %s lacks a rule:\n%s", form, log)
	}
}

// requireDrainsGoOn checks that the budget keeps a working replica, but holds up no drain for kcp or for a broken pod.
func (s *scene) requireDrainsGoOn() {
	s.t.Helper()
	s.syncer.Upstream.Refuse()
	s.awaitUnready("")
	probe := s.target.Manifest.Deployment.Spec.Template.Spec.Containers[0].ReadinessProbe.HTTPGet.Path
	_, err := s.syncer.Get(probe)
	framework.Must(s.t, err)
	s.syncer.Downstream.Refuse()
	framework.Eventually(s.t, "the probe fails without the Lease", func() error {
		if body, _ := s.syncer.Get(probe); !strings.Contains(body, "Lease") {
			return fmt.Errorf("it says %q", body)
		}
		return nil
	})
	framework.Must(s.t, errors.Join(s.syncer.Upstream.Accept(), s.syncer.Downstream.Accept()))

	own, id := place{s.t, s.env.Cluster.Client, s.target.Namespace()}, s.target.SyncerID()
	api, budgets := own.client.Kube.CoreV1().Pods(own.namespace), policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")
	replicas, err := api.List(s.t.Context(), metav1.ListOptions{LabelSelector: "app=" + id})
	framework.Must(s.t, err)
	evict := func(pod corev1.Pod) error {
		return api.EvictV1(s.t.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
		})
	}
	own.await(budgets, id, "{.status.disruptionsAllowed}", "1")
	framework.Must(s.t, evict(replicas.Items[0]))
	for i, pod := range replicas.Items {
		own.patch(pods, pod.Name, `{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`, "status")
		own.await(budgets, id, "{.status.currentHealthy}", fmt.Sprint(1-i))
		framework.Must(s.t, evict(pod))
		if i == 0 && !apierrors.IsTooManyRequests(evict(replicas.Items[1])) {
			s.t.Error("the last working replica can be evicted")
		}
	}
}

func TestChartChecksAndUsesItsValues(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		c := env.Cluster.Client
		values := "--set=name=kcp-syncer-west-1,image=syncer,target.name=west,target.uid=1-2,target.cluster=abc"
		for flags, texts := range map[string][]string{
			"--set=target.name=west":                    {"missing values: image, name, target.cluster, target.uid", "--format helm", "--set-file kubeconfig=FILE"},
			values + ",kubeconfig=clusters: [":          {"valid YAML"},
			values + ",name=null":                       {"missing values: name"},
			values + ",kubeconfig=west.kubeconfig":      {"use --set-file"},
			values + ",existingSecret=a,kubeconfig=b":   {"give either"},
			values + ",existingSecret=a,replica=1":      {"replica"},
			values + ",existingSecret=a,replicas=-1":    {"replicas"},
			values + ",existingSecret=a,args={verbose}": {"args"},

			values + ",existingSecret=a,extraArgs={--leader-elect=false}": {"set replicas to 1"},
		} {
			_, err := c.TryHelm("template", chart, flags)
			if err == nil {
				t.Fatalf("%s is accepted", flags)
			}
			_, said, _ := strings.Cut(err.Error(), "\n")
			requireTexts(t, said, texts...)
		}

		all := []string{chart, values, "--set=existingSecret=mine,nodeSelector.pool=system,tolerations[0].operator=Exists,imagePullSecrets[0].name=pull",
			"--set=priorityClassName=high,podAnnotations.a=b,resources.limits.memory=1Gi,extraArgs={-v=2}",
			"--set=monitoring.podMonitor=true,monitoring.prometheusRule=true,monitoring.labels.release=prometheus"}
		c.Helm(append([]string{"lint", "--strict"}, all...)...)
		render := func(file string) string {
			return c.Helm(append([]string{"template", "--show-only=templates/" + file}, all...)...)
		}
		accepted := c.Apply(render("deployment.yaml"), "--dry-run=server", "--output=yaml")
		requireTexts(t, accepted, "secretName: mine", "pool: system", "operator: Exists", "- name: pull", "priorityClassName: high", "a: b", "memory: 1Gi", "- -v=2", `scrape: "false"`)

		documents := strings.Split(render("monitoring.yaml"), "---\n")
		requireTexts(t, documents[1], "kind: PodMonitor", "port: http", `"release":"prometheus"`)
		var rule struct{ Spec json.RawMessage }
		framework.Must(t, yaml.Unmarshal([]byte(documents[2]), &rule))
		file := filepath.Join(env.Dir, "rules.json")
		framework.Must(t, os.WriteFile(file, rule.Spec, 0o600))
		requireTexts(t, string(rule.Spec), "KcpSyncerDown")
		promtool(t, "", "check", "rules", file)
	})
}
