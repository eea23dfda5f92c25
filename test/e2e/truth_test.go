//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/test/framework"
)

// These checks are of TestWorkspaceFeelsLikeKubernetes: tools must say of a workspace what they would of a cluster.

const stalled = `{.status.conditions[?(@.type=="Stalled")].status}`

func checkRefusalsFailEveryWait(c check) {
	chart := c.t.TempDir()
	framework.Must(c.t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	for name, text := range map[string]string{
		"Chart.yaml":             "{apiVersion: v2, name: door, version: 1.0.0}",
		"templates/service.yaml": "apiVersion: v1\nkind: Service\nmetadata: {name: door}\nspec:\n  ports:\n  - port: {{ .Values.port }}\n",
	} {
		framework.Must(c.t, os.WriteFile(filepath.Join(chart, name), []byte(text), 0o600))
	}
	helm := func(port, timeout string) error {
		_, err := c.tenant.TryHelm("upgrade", "--install", "door", chart, "--namespace="+c.up.namespace, "--wait", "--timeout="+timeout, "--set=port="+port)
		return err
	}
	for range 2 { // Once without a copy, and once with an old one.
		if helm("99999", "5s") == nil {
			c.t.Error("helm succeeds with a Service that the cluster refuses")
		}
		c.up.await(services, "door", stalled, "True")
		framework.Must(c.t, helm("80", "2m"))
		c.up.require(services, "door", stalled, "")
	}

	runMirroredPod(c, "web")
	c.kubectl("wait deployment/web --for=condition=Available --timeout=2m")
	c.up.patch(deployments, "web", `{"spec":{"minReadySeconds":-1}}`)
	c.up.await(deployments, "web", stalled+" {.status.observedGeneration}{.status.updatedReplicas}", "True 2")
	for _, command := range []string{"wait deployment/web --for=condition=Available", "rollout status deployment/web"} {
		if _, err := c.tenant.TryKubectl(append(strings.Fields(command), "--timeout=1s", "-n", c.up.namespace)...); err == nil {
			c.t.Errorf("kubectl %s succeeds for a Deployment that the cluster refuses", command)
		}
	}
	c.up.patch(deployments, "web", `{"spec":{"minReadySeconds":0}}`)
	c.kubectl("rollout status deployment/web --timeout=2m")
}

func checkClustersValuesComeBack(c check) {
	c.up.create(deployments, deploymentYAML("web", 3))
	c.kubectl("rollout status deployment/web --timeout=2m")
	c.kubectl("autoscale deployment/web --min=1 --max=2")
	c.up.await(deployments, "web", "{.spec.replicas}", "2")
	c.kubectl("rollout status deployment/web --timeout=2m")
	c.kubectl("delete hpa/web --timeout=2m") // Without metrics it would never be quiet.

	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}}`)
	c.up.awaitText(services, "web", "{.spec.healthCheckNodePort}", "3")
	c.up.patch(services, "web", `{"spec":{"type":"ClusterIP"}}`)
	c.up.await(services, "web", "{.spec.externalTrafficPolicy}{.spec.healthCheckNodePort}{..nodePort}"+errorNote, "")

	c.up.create(jobs, strings.Replace(workloadYAML("Job", "once", batchPodSpec), "spec: {template", "spec: {ttlSecondsAfterFinished: 2, template", 1))
	c.up.awaitGone(jobs, "once")
	framework.Must(c.t, c.down.lacks(jobs, "once")())
}

func checkWhatKubernetesLetsPass(c check) {
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}`)
	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: metrics}]}}`)
	c.down.awaitObject(services, "web")
	repeating := workloadYAML("Deployment", "web", `{serviceAccountName: robot, containers: [{name: app, image: "app:1",
  env: [{name: A, value: first}, {name: A, value: last}, {name: ME, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}],
  ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 8080}]}]}`)
	framework.Eventually(c.t, "the cluster has answered in time", func() error {
		_, err := c.tenant.TryApply(repeating, "--namespace="+c.up.namespace)
		return err
	})
	c.down.await(deployments, "web", `{..env[?(@.name=="A")].value} {..env[?(@.name=="ME")].value}`, "last robot")
	c.up.await(endpointsAPI, "web", "{..ports[0].port}", "8080")
}

// checkGoClientsCalls makes the requests that Kubernetes takes for its built-in kinds, and kcp by itself does not.
func checkGoClientsCalls(c check) {
	send := func(request *rest.Request, body string) {
		c.t.Helper()
		framework.Must(c.t, request.Namespace(c.up.namespace).Body([]byte(body)).Do(c.t.Context()).Error())
	}
	core, apps := c.tenant.Kube.CoreV1().RESTClient(), c.tenant.Kube.AppsV1().RESTClient()
	send(core.Post().Resource("services").SetHeader("Content-Type", "application/json"), `{"metadata":{"name":"kindless"},"spec":{"ports":[{"port":80}]}}`)
	c.up.create(deployments, deploymentYAML("web", 0))
	send(apps.Patch(types.StrategicMergePatchType).Resource("deployments").Name("web").SubResource("scale"), `{"spec":{"replicas":1}}`)
	c.down.await(deployments, "web", "{.spec.replicas}", "1")
	send(apps.Put().Resource("deployments").Name("web").SetHeader("Content-Type", "application/json"),
		`{"metadata":{"name":"web"},"spec":{"replicas":2,"selector":{"matchLabels":{"app":"web"}},"template":{"metadata":{"labels":{"app":"web"}},
		"spec":{"containers":[{"name":"app","image":"app:1"}]}}}}`)
	c.down.await(deployments, "web", "{.spec.replicas}", "2")
}

func checkTenantsPolicies(c check) {
	c.up.create(policiesAPI, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: db},
  spec: {podSelector: {matchLabels: {app: db}}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: web}}}]}]}}`)
	c.down.await(policiesAPI, isolationName, "{.spec.podSelector}{.spec.ingress}", "{}")
	c.down.require(policiesAPI, "kcp-open-1", "{.spec.podSelector}", `{"matchExpressions":[{"key":"app","operator":"NotIn","values":["db"]}]}`)
	c.scene.up("").patch(namespaces, c.up.namespace, `{"metadata":{"labels":{"team":"web"}}}`)
	c.down.awaitText(policiesAPI, "db", "{.spec.ingress}", c.down.namespace)
	c.up.delete(policiesAPI, "db")
	c.down.awaitGone(policiesAPI, "kcp-open-1")
	if !policyAdmits(c.down, c.down.namespace) {
		c.t.Error("the namespace stays closed without the tenant's policy")
	}
}

// checkListsMerge edits one item of each of a container's lists, as kubectl does.
func checkListsMerge(c check) {
	manifest := workloadYAML("Deployment", "web", `{containers: [{name: app, image: "app:1", args: [serve],
  env: [{name: A, value: one}, {name: B, value: two}], ports: [{containerPort: 80}, {containerPort: 81}]}, {name: side, image: side}]}`)
	c.apply(manifest)
	c.apply(strings.NewReplacer("value: one", "value: new", "containerPort: 81", "containerPort: 82").Replace(manifest))
	c.kubectl("set env deployment/web --containers=app C=three")
	c.kubectl("set image deployment/web app=app:2")
	c.up.require(deployments, "web", "{..containers[*].image} {..args[0]} {..env[*].value} {..containerPort}", "app:2 side serve new two three 80 82")
}
