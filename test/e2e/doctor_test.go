//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

// The rights that the manual lists for doctor. None of them writes.
const (
	doctorLocationRules = `[{nonResourceURLs: [/], verbs: [access]},
  {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]},
  {apiGroups: [workload.kcp.io], resources: [synctargets], verbs: [get, list, sync]},
  {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]},
  {apiGroups: ["", apis.kcp.io, apiresource.kcp.io, coordination.k8s.io], verbs: [get, list], resources:
    [serviceaccounts, leases, apiresourceimports, apiresourceschemas, apiexports, apiexports/content, apiexportendpointslices]}]`
	doctorClusterRules = `[{apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]},
  {apiGroups: ["", apps, coordination.k8s.io, apiregistration.k8s.io], verbs: [get, list], resources:
    [deployments, pods, namespaces, serviceaccounts, leases, apiservices]}]`
)

// grantUser sets the rights of the user in kcp, or of the ServiceAccount of that name in a cluster.
func grantUser(admin *framework.Client, rules string) {
	admin.Apply(fmt.Sprintf(`---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: user}, rules: %s}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: user},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: user},
  subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %[2]s}, {kind: ServiceAccount, namespace: default, name: %[2]s}]}`, rules, servers.UserName))
}

// diagnosis is one user's doctor or trace command.
type diagnosis struct {
	t    *testing.T
	user *framework.Client
	args []string
}

func (d diagnosis) with(args ...string) diagnosis {
	d.args = slices.Concat(d.args, args)
	return d
}

// run also requires the process to exit as its report says.
func (d diagnosis) run() (report diagnose.Report, text string, err error) {
	result := d.user.RunPlugin(d.with("-o", "json").args...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		return report, "", errors.Join(err, result.Err)
	}
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](result.Err); ok {
		code = exit.ExitCode()
	}
	if code != report.ExitCode {
		d.t.Fatalf("it exits with %d, and reports %s", code, result.Stdout)
	}
	var out strings.Builder
	err = report.WriteText(&out)
	return report, out.String(), err
}

// finds waits for a finding of that check and status that has each text, and returns it.
func (d diagnosis) finds(status diagnose.Status, check string, texts ...string) (found diagnose.Finding) {
	d.t.Helper()
	framework.Eventually(d.t, fmt.Sprintf("%s finds %s %s with %q", d.args[0], status, check, texts), func() error {
		report, text, err := d.run()
		if err != nil {
			return err
		}
		for _, found = range report.Findings {
			all := strings.Join(append([]string{found.Subject, found.Message}, found.Details...), "\n")
			if found.Status == status && found.Check == check && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
				return nil
			}
		}
		return errors.New("\n" + text)
	})
	return found
}

func (d diagnosis) exits(code int) {
	d.t.Helper()
	framework.Eventually(d.t, fmt.Sprintf("%s exits with %d", d.args[0], code), func() error {
		report, text, err := d.run()
		if err == nil && report.ExitCode != code {
			err = errors.New("\n" + text)
		}
		return err
	})
}

// paste runs suggested commands in a shell, with kubectl and the plugin on its path.
func paste(t *testing.T, c *framework.Client, commands []string, env ...string) string {
	t.Helper()
	if len(commands) == 0 {
		t.Fatal("no command was suggested")
	}
	path := strings.Join([]string{servers.Path("bin"), filepath.Dir(servers.KubeTool("kubectl")), os.Getenv("PATH")}, string(os.PathListSeparator))
	result := c.Run(framework.Command{Path: "bash", Args: []string{"-euo", "pipefail", "-c", strings.Join(commands, "\n")}, Env: append(env, "PATH="+path)})
	framework.Must(t, result.Err)
	return result.Stdout
}

// clinic is a scene that an operator examines with read-only rights. An admin runs the fixes.
type clinic struct {
	*scene
	widgets           *apiScene
	operator, visitor *framework.Client
}

func (c clinic) doctor() diagnosis {
	return diagnosis{c.t, c.operator, []string{"doctor", "--cluster-kubeconfig=" + c.visitor.Kubeconfig}}
}

func (c clinic) fix(f diagnose.Finding) {
	c.t.Helper()
	var commands []string
	for _, command := range f.Fix {
		commands = append(commands, strings.ReplaceAll(command, c.visitor.Kubeconfig, c.env.Cluster.Kubeconfig))
	}
	paste(c.t, c.env.Location.Client, commands, "CHART="+chart)
}

func TestDoctorFindsFaultsAndItsFixesWork(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		widgets := newAPIScene(t, env)
		widgets.install(apiVersion{name: "v1", spec: "properties: {size: {type: integer}, colour: {type: string}}"})
		s := prepareScene(t, env, sceneOptions{resources: []string{widgets.widgets()}})
		visitor := env.Cluster.Access
		env.Cluster.Kubectl("create", "serviceaccount", servers.UserName)
		visitor.Token = strings.TrimSpace(env.Cluster.Kubectl("create", "token", servers.UserName))
		operator, inCluster := env.Location.AsUser(), env.NewClient(visitor)
		s.act("without rights or a syncer", func(s *scene) { examineNewTarget(clinic{s, widgets, operator, inCluster}) })
		s.syncer.Start()
		s.tenant = s.newTenant()
		for _, act := range []struct {
			name string
			run  func(clinic)
		}{
			{"a missing route", examineMissingRoute},
			{"partial discovery", examinePartialDiscovery},
			{"revoked access", examineRevokedAccess},
			{"a changed installation", examineInstallation},
			{"a changed schema", examineChangedSchema},
			{"tenants", examineTenants},
			{"a deleted target", examineDeletedTarget},
			{"a replaced token", examineReplacedToken},
			{"a Helm release", examineHelmRelease},
		} {
			s.act(act.name, func(s *scene) { act.run(clinic{s, widgets, operator, inCluster}) })
		}
	}, framework.PrivateCluster, framework.EarlyStart)
}

func examineNewTarget(c clinic) {
	grantUser(c.env.Location.Client, `[{nonResourceURLs: [/], verbs: [access]}]`)
	c.doctor().finds(diagnose.Unchecked, "target", "forbidden")
	c.doctor().exits(3)
	grantUser(c.env.Location.Client, doctorLocationRules)
	c.doctor().finds(diagnose.Unchecked, "syncer", "forbidden")
	grantUser(c.env.Cluster.Client, doctorClusterRules)
	c.doctor().finds(diagnose.Failed, "heartbeat", "no syncer has ever")
	c.doctor().finds(diagnose.Failed, "lease", "no replica holds it")
	c.doctor().with("east").finds(diagnose.Failed, "target", "there is west")
}

func examineMissingRoute(c clinic) {
	c.doctor().exits(0)
	fault := c.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Cluster: c.tenant.Cluster, Resource: "deployments", Writes: true}, Action: proxy.RouteNotFound()})
	c.up("default").create(deployments, deploymentYAML("web", 1))
	c.doctor().finds(diagnose.Failed, "conditions", "APINotServed", "deployments.apps in workspace "+c.tenant.Cluster)
	fault.Remove()
	c.doctor().exits(0)
}

func examinePartialDiscovery(c clinic) {
	c.env.Cluster.Apply(brokenAPIService)
	unrelated := c.doctor().finds(diagnose.Warning, "apiservice", "metrics.k8s.io", "ServiceNotFound")
	c.doctor().exits(0)
	doomed := c.syncedNow("default", configMaps, configMapYAML("doomed", "value"))
	c.env.Cluster.Kubectl("delete", "namespace", doomed.GetNamespace(), "--wait=false")
	c.doctor().with("--stuck-after=1s").finds(diagnose.Failed, "namespace", "terminating", "metrics.k8s.io")
	c.fix(unrelated)

	// The widgets' own group now leads to a Service that does not exist.
	c.env.Cluster.Kubectl("patch", "apiservice", "v1."+c.widgets.group, "--type=merge", "--patch",
		`{"metadata":{"labels":null},"spec":{"insecureSkipTLSVerify":true,"service":{"namespace":"kube-system","name":"no-such-service"}}}`)
	c.doctor().finds(diagnose.Failed, "served", c.widgets.widgets())
	c.fix(c.doctor().finds(diagnose.Failed, "apiservice", c.widgets.group))
	c.doctor().with("--stuck-after=1s").exits(0)
}

func examineRevokedAccess(c clinic) {
	c.env.Location.Kubectl("delete", "clusterrolebinding", c.target.SyncerID())
	c.fix(c.doctor().finds(diagnose.Failed, "access", "synctargets.workload.kcp.io/status"))
	c.env.Cluster.Kubectl("delete", "clusterrolebinding", c.target.SyncerID())
	c.fix(c.doctor().finds(diagnose.Failed, "rbac", "deployments.apps: get, list, watch, create, patch, delete", c.widgets.widgets()))
	c.doctor().exits(0)
}

func examineInstallation(c clinic) {
	own := place{c.t, c.env.Cluster.Client, c.target.Namespace()}
	own.patch(deployments, c.target.SyncerID(), `{"spec":{"replicas":0}}`)
	c.fix(c.doctor().finds(diagnose.Failed, "pods", "scaled to 0"))
	c.env.Cluster.Kubectl("patch", "deployment", c.target.SyncerID(), "--namespace="+own.namespace, "--type=json", "--patch",
		`[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--sync-target-uid=other"}]`)
	c.fix(c.doctor().finds(diagnose.Failed, "syncer", `--sync-target-uid is "other"`))
	c.doctor().exits(0)
}

func examineChangedSchema(c clinic) {
	c.widgets.t = c.t
	c.widgets.install(apiVersion{name: "v1", spec: apiSizeSpec})
	c.doctor().finds(diagnose.Failed, "conditions", "Incompatible", ".spec.colour")
	if !c.env.IsV011() {
		c.doctor().finds(diagnose.Warning, "api", "v1 .spec.colour is exported, and the cluster lacks it")
	}
	c.widgets.install(apiVersion{name: "v1", spec: "properties: {size: {type: integer}, colour: {type: string}}"})
	c.doctor().exits(0)
}

func examineTenants(c clinic) {
	up := c.up("default")
	c.down("default").awaitObject(deployments, "web")
	c.down("default").patch(deployments, "web", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	up.delete(deployments, "web")
	stuck := c.doctor().with("--stuck-after=1s").finds(diagnose.Failed, "finalizers", c.tenant.Cluster+"|default/web", "example.com/hold")
	if copies := paste(c.t, c.operator, stuck.Inspect); !strings.Contains(copies, c.down("default").namespace) || !strings.Contains(copies, "example.com/hold") {
		c.t.Errorf("the copies are listed as %s", copies)
	}
	c.down("default").patch(deployments, "web", `{"metadata":{"finalizers":null}}`)
	if !c.env.IsV011() {
		c.tenant.Kubectl("patch", "apibinding", workload.ExportName, "--type=json", "--patch", `[{"op":"replace","path":"/spec/permissionClaims/2/state","value":"Rejected"}]`)
		c.fix(c.doctor().finds(diagnose.Failed, "binding", c.tenant.Cluster, "claim on secrets"))
		// A placer that runs learns of the two by separate watches, in either order.
		c.syncer.Stop()
		c.env.Location.Plugin("cordon", c.target.Name)
		// Without a selector of its own it would join its workspace.
		c.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: late, annotations: {`+workload.AnnotationSelector+`: '!retired'}}}`)
		c.syncer.Start()
		c.doctor().finds(diagnose.Failed, "placement", "cordoned", c.tenant.Cluster+"|late")
		c.fix(c.doctor().finds(diagnose.Warning, "target", "cordoned"))
	}
	c.doctor().with("--stuck-after=5s").exits(0)
}

func examineDeletedTarget(c clinic) {
	copied := c.syncedNow("default", services, serviceYAML("web", "ClusterIP"))
	// The manual's way to find a tenant's namespace.
	located := c.env.Cluster.Kubectl("get", "namespaces", "-l", workload.LabelTarget, "-o", `custom-columns=NAME:.metadata.name,SOURCE:.metadata.annotations.kcp\.io/namespace-locator`)
	if !strings.Contains(located, copied.GetNamespace()) || !strings.Contains(located, `"cluster":"`+c.tenant.Cluster+`","namespace":"default"}`) {
		c.t.Errorf("the namespaces are listed as %s", located)
	}
	c.syncer.Stop()
	c.env.Location.Kubectl("delete", "synctarget", c.target.Name)
	c.up("default").delete(services, "web")
	if !c.env.IsV011() {
		c.fix(c.doctor().finds(diagnose.Failed, "finalizers", "west", "no longer exists", "services "+c.tenant.Cluster+"|default/web"))
		c.doctor().finds(diagnose.OK, "finalizers")
	}
	c.up("default").awaitGone(services, "web")
	c.doctor().finds(diagnose.Warning, "syncer", "a target that does not exist")
	c.fix(c.doctor().with("west").finds(diagnose.Failed, "target", "no sync target of this name"))
	c.doctor().finds(diagnose.OK, "syncer", "with this target's arguments")
	if resources := c.target.Get().Annotations[workload.AnnotationSettings]; !strings.Contains(resources, c.widgets.widgets()) {
		c.t.Errorf("it was registered again with %s", resources)
	}
}

// examineReplacedToken needs an admin, who may read the token on both sides.
func examineReplacedToken(c clinic) {
	c.operator, c.visitor = c.env.Location.Client, c.env.Cluster.Client
	c.env.Location.Kubectl("delete", "secret", "-n", "default", c.target.Get().Identity().SyncerID()+"-token")
	c.doctor().finds(diagnose.Failed, "access", "token is gone")
	c.env.Location.Plugin("sync", c.target.Name, "--syncer-image=example.com/syncer:test", "-o", "-")
	c.fix(c.doctor().finds(diagnose.Failed, "syncer", "another token"))
	c.doctor().finds(diagnose.OK, "syncer")
}

func examineHelmRelease(c clinic) {
	forms := writeForms(c.t, c.env, "east")
	c.env.Cluster.Helm(append([]string{"install", "release", chart}, forms.helmFlags...)...)
	account := c.doctor().with("east").finds(diagnose.OK, "rbac")
	name, _, _ := strings.Cut(account.Message[strings.LastIndex(account.Message, ":")+1:], " ")
	c.env.Cluster.Kubectl("delete", "clusterrolebinding", name)
	c.fix(c.doctor().with("east").finds(diagnose.Failed, "rbac"))
	c.doctor().with("east").finds(diagnose.OK, "rbac")
	place{c.t, c.env.Cluster.Client, ""}.require(clusterRoleBindings, name, annotationField("meta.helm.sh/release-name"), "release")

	c.env.Cluster.Helm("upgrade", "release", chart, "--namespace=kube-system", "--reuse-values", "--set=kubeconfig=,existingSecret=own,replicas=1")
	c.env.Cluster.Kubectl("delete", "clusterrolebinding", name)
	c.fix(c.doctor().with("east").finds(diagnose.Failed, "rbac"))
	installed := place{c.t, c.env.Cluster.Client, name}
	installed.require(deployments, name, "{.spec.replicas} {..secretName}", "1 own")
	installed.awaitObject(secrets, "own")
}

// kcp v0.11 calls the stock syncer's imports of a recent Kubernetes incompatible, and gives no reason.
func TestDoctorNamesTheFieldsThatV011Refuses(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := prepareScene(t, env, sceneOptions{target: framework.TargetOptions{StockPlugin: true}, syncer: framework.SyncerOptions{Stock: true}})
		s.syncer.Start()
		doctor := diagnosis{t, env.Location.Client, []string{"doctor", "--cluster-kubeconfig=" + env.Cluster.Kubeconfig}}
		refused := doctor.finds(diagnose.Failed, "api", "deployments.apps", `v1 .spec.selector.matchExpressions has list type "" in the export and "atomic" in the cluster`)
		doctor.finds(diagnose.Warning, "rbac", "can sync", "leases")

		s.syncer.Stop()
		paste(t, env.Location.Client, refused.Fix, "IMAGE=example.com/syncer:ours")
		s.syncer.Options.Stock = false
		s.syncer.Start()
		doctor.finds(diagnose.OK, "syncer", "example.com/syncer:ours")
		doctor.exits(0)
	})
}

func TestDoctorExplainsADroppedResourceAndHeldDeletions(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		flags := []string{"--sweep-grace=1s", "--deletion-budget=0"}
		s := newScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: flags}})
		grantUser(env.Location.Client, doctorLocationRules)
		c := clinic{scene: s, operator: env.Location.AsUser(), visitor: env.Cluster.Client}
		s.syncedNow("default", configMaps, configMapYAML("lost", "value"))
		s.target.AwaitCondition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, "")
		s.syncer.Stop()
		s.up("default").delete(configMaps, "lost")

		env.Register(framework.TargetOptions{Flags: []string{"--replace-resources", "--resources=deployments"}})
		c.fix(c.doctor().finds(diagnose.Failed, "api", "west/services", "dropped from this target's --resources"))
		s.syncer.Start()

		c.fix(c.doctor().finds(diagnose.Failed, "deletions", "default/lost"))
		s.down("default").awaitGone(configMaps, "lost")
		c.doctor().exits(0)
	})
}
