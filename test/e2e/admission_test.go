//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/google/go-cmp/cmp"

	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

// These checks are of TestWorkspaceFeelsLikeKubernetes: the cluster judges an object when it is applied.
// kcp waits a second for that, which a busy machine can miss. So they wait for the verdict on a dry run.

const badService = `{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 99999}]}}`

func (c check) dryRun(manifest string, flags ...string) framework.Result {
	args := append([]string{"apply", "-f", "-", "--dry-run=server", "--namespace=" + c.up.namespace}, flags...)
	return c.tenant.Run(framework.Command{Path: servers.KubeTool("kubectl"), Args: args, Stdin: manifest})
}

// awaitVerdict waits until kubectl says a text of a manifest, and requires that it was then refused or not.
func (c check) awaitVerdict(manifest, text string, refused bool) {
	c.t.Helper()
	framework.Eventually(c.t, "kubectl says "+text, func() error {
		result := c.dryRun(manifest)
		if !strings.Contains(result.Stderr, text) {
			return fmt.Errorf("it says %q", result.Stdout+result.Stderr)
		}
		if refused != (result.Err != nil) || strings.Contains(result.Stderr, c.down.namespace) || strings.Contains(result.Stderr, "kcp-trials") {
			c.t.Errorf("kubectl ends with %v, and says %s", result.Err, result.Stderr)
		}
		return nil
	})
}

// awaitStored waits until a dry run gives an object a value.
func (c check) awaitStored(manifest, path, want string) {
	c.t.Helper()
	framework.Eventually(c.t, "the object would have "+want, func() error {
		result := c.dryRun(manifest, "--output=jsonpath="+path)
		if framework.Must(c.t, result.Err); result.Stdout != want {
			return fmt.Errorf("it has %s", cmp.Diff(want, result.Stdout))
		}
		return nil
	})
}

func checkMistakesFailAtApply(c check) {
	const privileged = `{containers: [{name: app, image: "app:1", securityContext: {privileged: true}}]}`
	web := deploymentYAML("web", 0)
	c.awaitVerdict(strings.Replace(web, "matchLabels: {app: web}", "matchLabels: {app: other}", 1), "does not match template", true)
	c.awaitVerdict(badService, "must be between 1 and 65535", true)
	c.awaitVerdict(workloadYAML("Pod", "root", privileged), "violates PodSecurity", true)
	c.awaitVerdict(workloadYAML("Deployment", "root", privileged), "Warning: would violate PodSecurity", false)
	c.awaitVerdict(`{apiVersion: v1, kind: Service, metadata: {name: thief}, spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}`, "externalIPs is not allowed", true)
	c.awaitStored(workloadYAML("Pod", "early", `{serviceAccountName: later, containers: [{name: app, image: "app:1", envFrom: [{secretRef: {name: later}}]}]}`),
		"{..imagePullPolicy}", "IfNotPresent")

	c.apply(web)
	c.down.awaitObject(deployments, "web")
	moved := strings.ReplaceAll(web, "{app: web}", "{app: moved}")
	c.awaitVerdict(moved, "field is immutable", true)
	c.kubectl("annotate deployment/web " + workload.AnnotationRecreate + "=true")
	c.apply(moved)
	c.down.await(deployments, "web", "{.spec.selector.matchLabels.app}", "moved")

	c.scene.up("").create(namespaces, `{apiVersion: v1, kind: Namespace, metadata: {name: nowhere, annotations: {`+workload.AnnotationSelector+`: no=where}}}`)
	check{scene: c.scene, up: c.scene.up("nowhere"), down: c.scene.down("nowhere")}.awaitVerdict(badService, "must be between 1 and 65535", true)
}

func checkStoredObjectsGetDefaults(c check) {
	const probed = `{containers: [{name: app, image: "app:latest", readinessProbe: {tcpSocket: {port: 80}}}], volumes: [{name: v, secret: {secretName: s}}]}`
	const defaults = "{..imagePullPolicy} {..periodSeconds} {..volumes[*].secret.defaultMode} {..volumes[*].name}"
	// The first are ours, and the others from the cluster's admission plugins.
	const additions = "{..env}{..volumeMounts}{..dnsConfig}{..automountServiceAccountToken}{..tolerations}{..priority}{..preemptionPolicy}{..serviceAccount}"
	for _, kind := range []string{"Pod", "Deployment"} {
		c.awaitStored(workloadYAML(kind, "web", probed), defaults+additions, "Always 10 420 v")
	}
	c.apply(workloadYAML("Deployment", "web", plainPodSpec))
	c.down.awaitObject(deployments, "web")
	c.awaitStored(workloadYAML("Deployment", "web", probed), "{..periodSeconds} {..volumes[*].secret.defaultMode}"+additions, "10 420")
	c.awaitStored(workloadYAML("Job", "once", batchPodSpec), "{.spec.parallelism} {.spec.completions}{.spec.selector}", "1 1")

	service := `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, externalTrafficPolicy: Local, ports: [{port: 80}]}}`
	c.awaitStored(service, "{..targetPort}{..nodePort}{.spec.clusterIP}", "80")
	c.apply(service)
	c.up.awaitText(services, "web", "{..nodePort}", "3")
	c.awaitStored(strings.Replace(service, "NodePort", "ClusterIP", 1), "{.spec.type}{.spec.externalTrafficPolicy}{..nodePort}", "ClusterIP")
}

func checkClustersOwnRules(c check) {
	name := c.env.Unique("rule")
	c.target.Cluster.Install(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {objectSelector: {matchLabels: {app: %[1]s}}, resourceRules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}]},
  validations: [{expression: "false", messageExpression: "'not in ' + request.namespace"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`, name))
	c.awaitVerdict(workloadYAML("Deployment", name, plainPodSpec), "not in "+c.up.namespace, true)

	pod, _ := runMirroredPod(c, "web")
	c.awaitVerdict(workloadYAML("Pod", pod.GetName(), `{containers: [{name: app, image: "app:2"}]}`), "the change will be undone", false)
	check{scene: c.scene, up: c.scene.up("kube-system"), down: c.down}.awaitVerdict(deploymentYAML("web", 1), "will have no effect", false)
}

func checkAdmissionNeverBlocks(c check, gateway *servers.Gateway) {
	stranger := servers.Access{URL: gateway.Replicas[0].URL, CA: gateway.Authority.PEM}
	if answer := ask(c.t, stranger, http.MethodPost, route.AdmissionPath([]route.Pass{{Key: c.target.Key(), Token: "guessed"}})); !strings.HasPrefix(answer, "403") {
		c.t.Errorf("a stranger's review gets %s", answer)
	}
	for name, stalled := range map[string]interface{ Signal(syscall.Signal) error }{"gateway": gateway.Replicas[0].Process(), "syncer": c.syncer.Process()} {
		c.awaitVerdict(badService, "must be between 1 and 65535", true)
		framework.Must(c.t, stalled.Signal(syscall.SIGSTOP))
		_, err := c.tenant.TryApply(strings.Replace(badService, "bad", name, 1), "--validate=false", "--namespace="+c.up.namespace)
		framework.Must(c.t, stalled.Signal(syscall.SIGCONT))
		framework.Must(c.t, err)
		c.up.awaitText(services, name, errorNote, "must be between 1 and 65535")
	}
	// What was stored unjudged can still be reported on, held by others, and deleted.
	c.up.patch(services, "syncer", `{"metadata":{"finalizers":["example.com/held"]}}`)
	c.kubectl("delete services --all --wait=false")
	c.up.awaitGone(services, "gateway")
	c.up.patch(services, "syncer", `{"metadata":{"finalizers":null}}`)
	c.up.awaitGone(services, "syncer")
}

// anyReplicaGetsAVerdict asks as kcp would, at the replica that does not hold the tunnel.
func anyReplicaGetsAVerdict(s gatewayScene) {
	replica := s.env.NewClient(servers.Access{URL: s.gateway.Replicas[1].URL, CA: s.gateway.Authority.PEM}).Kube.CoreV1().RESTClient()
	path := route.AdmissionPath([]route.Pass{{Key: "absent", Token: "x"}, route.PassOf(s.target.Identity)})
	review := fmt.Appendf(nil, `{"request":{"namespace":"default","resource":{"version":"v1","resource":"services"},"object":
{"apiVersion":"v1","kind":"Service","metadata":{"generateName":"bad-","annotations":{%q:%q}},"spec":{"ports":[{"port":99999}]}}}}`, workload.AnnotationCluster, s.tenant.Cluster)
	framework.Eventually(s.t, "the cluster's verdict comes", func() error {
		answer, err := replica.Post().AbsPath(path).Body(review).DoRaw(s.t.Context())
		if err == nil {
			requireTexts(s.t, string(answer), `"allowed":false`, "must be between 1 and 65535")
		}
		return err
	})
	if _, err := replica.Post().AbsPath(path).Body(append(bytes.Repeat([]byte(" "), route.MaxReview), review...)).DoRaw(s.t.Context()); err == nil {
		s.t.Error("a review past the limit is answered")
	}
}
