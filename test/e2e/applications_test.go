//go:build e2e

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestApplicationsWorkUnchangedAndErrorsReachTheTenant(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		resources := []string{"replicasets", "statefulsets", "daemonsets", "jobs", "cronjobs"}
		if !env.IsV011() { // kcp v0.11 hands no Pods to a syncer.
			resources = append(resources, "pods")
		}
		s := newLargeScene(t, env, sceneOptions{resources: resources})
		checks{
			"kinds": checkEveryPodKind, "pull-secrets": checkLatePullSecrets, "missing-account": checkMissingAccount,
			strings.Repeat("n", 63): checkExtremes,
			"silent":                checkSilentFailure, "admission": checkAdmissionErrors, "pod-security": checkPodSecurityWarnings,
			"scheduling": checkSchedulingWarning, "containers": checkContainerWarnings, "drivers": checkDriversGetNoClusterToken,
		}.run(s)
		s.requireQuietRestart()
	}, framework.EarlyStart)
}

// referencingPodSpec uses, in both sorts of container, everything that names the namespace or an object that is renamed.
func referencingPodSpec(restartPolicy string) string {
	container := func(name string) string {
		return `{name: ` + name + `, image: "app:1",
  env: [{name: HERE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}},
        {name: KEY, valueFrom: {secretKeyRef: {name: default-token-mine, key: key}}},
        {name: CA, valueFrom: {configMapKeyRef: {name: kube-root-ca.crt, key: ca.crt}}}],
  envFrom: [{secretRef: {name: default-token-mine}}],
  volumeMounts: [{name: secret, mountPath: /secret}, {name: ca, mountPath: /ca}, {name: info, mountPath: /info}, {name: token, mountPath: /token}]}`
	}
	return `{restartPolicy: ` + restartPolicy + `, serviceAccountName: robot, automountServiceAccountToken: true,
  initContainers: [` + container("init") + `], containers: [` + container("app") + `],
  volumes: [{name: secret, secret: {secretName: default-token-mine}}, {name: ca, configMap: {name: kube-root-ca.crt}},
            {name: info, downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}},
            {name: token, projected: {sources: [{serviceAccountToken: {path: jwt}}]}}]}`
}

func checkEveryPodKind(c check) {
	c.up.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: default-token-mine}, stringData: {key: mine}}`)
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, imagePullSecrets: [{name: registry}]}`)
	kinds := map[string]schema.GroupVersionResource{
		"Deployment": deployments, "ReplicaSet": replicaSets, "StatefulSet": statefulSetsAPI, "DaemonSet": daemonSetsAPI, "Job": jobs, "CronJob": cronJobsAPI,
	}
	if !c.env.IsV011() {
		kinds["Pod"] = pods
	}
	for kind, resource := range kinds {
		policy := map[bool]string{true: "Never", false: "Always"}[strings.HasSuffix(kind, "Job")]
		c.up.create(resource, workloadYAML(kind, strings.ToLower(kind), referencingPodSpec(policy)))
	}
	c.down.awaitObject(cronJobsAPI, "cronjob")
	_, err := c.target.Cluster.TryKubectl("create", "job", "run", "--from=cronjob/cronjob", "--namespace="+c.down.namespace)
	framework.Must(c.t, err)

	// Pods trust what kcp publishes, the address that they are given, and kubernetes.default.svc.
	const caField = `{.data.ca\.crt}`
	upstream, err := clientcmd.BuildConfigFromFlags("", c.syncer.Pod.UpstreamKubeconfig)
	framework.Must(c.t, err)
	ca := c.up.awaitText(configMaps, "kube-root-ca.crt", caField, "CERTIFICATE") + string(upstream.CAData) +
		string(asTyped[corev1.Secret](c.t, place{c.t, c.target.Cluster.Client, c.target.Namespace()}.awaitObject(secrets, "kcp-api-proxy").Object).Data["ca.crt"])
	c.down.await(configMaps, "kcp-root-ca.crt", caField, ca)
	for kind := range kinds {
		pod := asTyped[corev1.Pod](c.t, c.down.awaitLabelled(pods, "app="+strings.ToLower(kind), 1)[0].Object)
		if want := []corev1.LocalObjectReference{{Name: "registry"}}; !slices.Equal(pod.Spec.ImagePullSecrets, want) {
			c.t.Errorf("%s: the pull Secrets are %v, want the account's", kind, pod.Spec.ImagePullSecrets)
		}
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			got := awaitContainerView(c.down, pod, container)
			token := got.files[accountDirectory+"/token"]
			requireWorkspaceToken(c, token, "robot")
			want := containerView{
				env: map[string]string{"HERE": "kinds", "KEY": "mine", "key": "mine", "CA": ca},
				files: map[string]string{
					"/secret/key": "mine", "/ca/ca.crt": ca, "/info/namespace": "kinds", "/token/jwt": token,
					accountDirectory + "/token": token, accountDirectory + "/ca.crt": ca, accountDirectory + "/namespace": "kinds",
				},
			}
			server, _ := url.Parse(c.syncer.Upstream.URL())
			want.env["KUBERNETES_SERVICE_HOST"], want.env["KUBERNETES_SERVICE_PORT"], want.env["KUBERNETES_SERVICE_PORT_HTTPS"] = server.Hostname(), server.Port(), server.Port()
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(containerView{})); diff != "" {
				c.t.Errorf("%s, container %s (-want +got):\n%s", kind, container.Name, diff)
			}
		}
	}
}

// requireWorkspaceToken fails unless a token is that of an account in the check's upstream namespace.
func requireWorkspaceToken(c check, token, account string) {
	c.t.Helper()
	access := c.tenant.Access
	access.Token = token
	client, err := kubernetes.NewForConfig(access.Config())
	framework.Must(c.t, err)
	_, err = client.CoreV1().Secrets(c.up.namespace).List(c.t.Context(), metav1.ListOptions{})
	if user := "system:serviceaccount:" + c.up.namespace + ":" + account; err == nil || !strings.Contains(err.Error(), user) {
		c.t.Errorf("kcp does not take the pod's token for %s: %v", user, err)
	}
}

func checkDriversGetNoClusterToken(c check) {
	cluster := place{c.t, c.target.Cluster.Client, ""}
	drivers := schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "csidrivers"}
	driver := c.env.UniqueGroup()
	cluster.create(drivers, `{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: `+driver+`}, spec: {tokenRequests: [{audience: ""}]}}`)
	c.up.create(deployments, workloadYAML("Deployment", "web", `{containers: [{name: app, image: app}], volumes: [{name: v, csi: {driver: `+driver+`}}]}`))
	c.awaitError(deployments, "web", "would get a token of the physical cluster")
	framework.Must(c.t, c.down.lacks(deployments, "web")())
	cluster.patch(drivers, driver, `{"spec":{"tokenRequests":null}}`)
	c.down.awaitObject(deployments, "web")
}

func checkLatePullSecrets(c check) {
	registry := func(password string) string {
		return base64.StdEncoding.EncodeToString([]byte(`{"auths":{"example.com":{"password":"` + password + `"}}}`))
	}
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, imagePullSecrets: [{name: accounts}]}`)
	c.up.create(deployments, workloadYAML("Deployment", "own", `{serviceAccountName: robot, imagePullSecrets: [{name: templates}], containers: [{name: app, image: app}]}`))
	c.up.create(deployments, workloadYAML("Deployment", "accounts", `{serviceAccountName: robot, containers: [{name: app, image: app}]}`))
	const pullSecrets = "{.spec.template.spec.imagePullSecrets[*].name}"
	c.down.await(deployments, "own", pullSecrets, "templates")
	c.down.await(deployments, "accounts", pullSecrets, "accounts")
	for _, name := range []string{"templates", "accounts"} {
		c.up.create(secrets, fmt.Sprintf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/dockerconfigjson, metadata: {name: %s}, data: {.dockerconfigjson: %s}}`, name, registry("old")))
		c.down.await(secrets, name, `{.type} {.data.\.dockerconfigjson}`, "kubernetes.io/dockerconfigjson "+registry("old"))
		c.up.patch(secrets, name, `{"data":{".dockerconfigjson":"`+registry("new")+`"}}`)
		c.down.await(secrets, name, `{.data.\.dockerconfigjson}`, registry("new"))
	}
	c.up.patch(serviceAccounts, "robot", `{"imagePullSecrets":[{"name":"accounts"},{"name":"templates"}]}`)
	c.down.await(deployments, "accounts", pullSecrets, "accounts templates")
}

func checkMissingAccount(c check) {
	c.up.create(deployments, workloadYAML("Deployment", "web", `{serviceAccountName: later, containers: [{name: app, image: app}]}`))
	c.up.awaitText(deployments, "web", syncError, `ServiceAccount "later" does not exist`)
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: later}}`)
	c.up.await(deployments, "web", "{.status.readyReplicas}"+syncError, "1")
}

func checkExtremes(c check) {
	binary := make([]byte, 1<<20-1024)
	for i := range binary {
		binary[i] = byte(i * 7)
	}
	const awkward = "<&> \"quoted\" $(HOME) {{x}} %s \\n \r\n\t\x00\x7f\u0085\u2028\ufeff \U0001F600 null: ~"
	longName := strings.Repeat("a", 253)
	objects := map[string]*corev1.ConfigMap{
		longName: {Data: map[string]string{longName: awkward, "empty": ""}, ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"example.com/note": awkward}}},
		"binary": {BinaryData: map[string][]byte{"blob": binary}},
		"markup": {Data: map[string]string{"page": strings.Repeat("<&>", 150_000)}},
	}
	for name, object := range objects {
		object.Name = name
		_, err := c.tenant.Kube.CoreV1().ConfigMaps(c.up.namespace).Create(c.t.Context(), object, metav1.CreateOptions{})
		framework.Must(c.t, err)
	}
	// This one leaves no room for the stamp that a copy needs.
	full := c.up.create(services, fmt.Sprintf(`{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}, metadata: {name: full, annotations: {filler: %s}}}`,
		strings.Repeat("x", 256<<10-100)))
	c.up.create(deployments, workloadYAML("Deployment", strings.Repeat("d", 63),
		`{terminationGracePeriodSeconds: 9007199254740993, containers: [{name: app, image: app, args: [`+strings.Repeat("y", 140<<10)+`]}]}`))
	c.up.patch(deployments, strings.Repeat("d", 63), `{"spec":{"replicas":0}}`)

	for name, want := range objects {
		got := asTyped[corev1.ConfigMap](c.t, c.down.awaitObject(configMaps, name).Object)
		if !maps.Equal(got.Data, want.Data) || !bytes.Equal(got.BinaryData["blob"], want.BinaryData["blob"]) || got.Annotations["example.com/note"] != want.Annotations["example.com/note"] {
			c.t.Errorf("ConfigMap %.20s changed on its way down", name)
		}
	}
	c.down.await(deployments, strings.Repeat("d", 63), "{.spec.replicas} {.spec.template.spec.terminationGracePeriodSeconds}", "0 9007199254740993")
	c.target.AwaitCondition(workload.ConditionObjectsSynced, corev1.ConditionFalse, "metadata.annotations: Too long")
	if !c.env.IsV011() { // kcp v0.11 keeps a status in an annotation, for which there is no room either.
		c.up.awaitText(services, "full", syncError, "metadata.annotations: Too long")
	}
	// kcp needs room of its own to finish a deletion.
	c.up.patch(services, "full", `{"metadata":{"annotations":{"filler":null}}}`)
	c.down.awaitObject(services, "full")
	c.up.delete(services, full.GetName())
	c.up.awaitGone(services, full.GetName())
}

// awaitError waits until a source shows an error in every place that its kcp allows, and returns it.
func (c check) awaitError(resource schema.GroupVersionResource, name, text string) string {
	c.t.Helper()
	message := c.up.awaitText(resource, name, syncError, text)
	if !c.env.IsV011() {
		c.up.awaitText(resource, name, annotationField(workload.AnnotationError), text)
	}
	c.requireOwnNames(message)
	return message
}

func (c check) awaitWarning(resource schema.GroupVersionResource, name, text string) string {
	c.t.Helper()
	message := c.up.awaitText(resource, name, healthWarning, text)
	if !c.env.IsV011() {
		c.up.awaitText(resource, name, annotationField(workload.AnnotationWarning), text)
	}
	c.requireOwnNames(message)
	return message
}

func (c check) requireOwnNames(message string) {
	c.t.Helper()
	if strings.Contains(message, c.down.namespace) {
		c.t.Errorf("the tenant is told of the cluster's namespace: %s", message)
	}
}

// awaitWell waits until a source shows no error and no warning.
func (c check) awaitWell(resource schema.GroupVersionResource, name string) {
	c.t.Helper()
	c.up.await(resource, name, syncError+healthWarning+annotationField(workload.AnnotationError)+annotationField(workload.AnnotationWarning), "")
}

func checkSilentFailure(c check) {
	c.up.create(deployments, deploymentYAML("web", 1))
	c.up.await(deployments, "web", "{.status.readyReplicas}", "1")
	c.down.create(quotasAPI, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {services: "0"}}}`)
	c.down.await(quotasAPI, "none", "{.status.used.services}", "0")

	began := time.Now()
	c.up.patch(deployments, "web", `{"spec":{"template":{"spec":{"containers":[]}}}}`)
	c.up.create(services, serviceYAML("web", "ClusterIP"))
	c.awaitError(deployments, "web", "spec.template.spec.containers: Required value")
	c.awaitError(services, "web", "exceeded quota: none")
	c.down.require(deployments, "web", imageField+" {.status.readyReplicas}", "app:1 1")
	// A delay that doubles from 75 ms allows ten tries in any stretch, and one more for each 20 s.
	tries := c.syncer.Downstream.Requests(proxy.Match{Writes: true, Resource: "services", Namespace: c.down.namespace})
	if limit := 14 + int(time.Since(began)/(20*time.Second)); len(tries) > limit {
		c.t.Errorf("the Service was tried %d times, want at most %d", len(tries), limit)
	}

	c.up.patch(deployments, "web", setImage("app:2"))
	c.down.delete(quotasAPI, "none")
	c.down.await(deployments, "web", imageField, "app:2")
	c.down.awaitObject(services, "web")
	c.awaitWell(deployments, "web")
	c.awaitWell(services, "web")
}

func checkAdmissionErrors(c check) {
	const password = "forbidden-password"
	admitWith(c, "secrets", func(object []byte) admissionv1.AdmissionResponse {
		var secret corev1.Secret
		if json.Unmarshal(object, &secret) != nil || string(secret.Data["password"]) != password {
			return admissionv1.AdmissionResponse{Allowed: true}
		}
		return admissionv1.AdmissionResponse{Result: &metav1.Status{Message: password + " is too weak for " + secret.Namespace}}
	})
	c.up.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: `+password+`}}`)
	const said = "[redacted] is too weak for admission"
	c.target.AwaitCondition(workload.ConditionObjectsSynced, corev1.ConditionFalse, said)
	if !c.env.IsV011() {
		c.awaitOutput("describe secret login", said)
	}
	if strings.Contains(c.syncer.Log(), password) {
		c.t.Error("the Secret's data is in the log")
	}
	c.up.patch(secrets, "login", `{"data":{"password":"c3Ryb25n"}}`)
	c.down.awaitObject(secrets, "login")
	c.awaitWell(secrets, "login")
}

func checkPodSecurityWarnings(c check) {
	const privileged = `{containers: [{name: app, image: "app:1", securityContext: {privileged: true}}]}`
	kinds := map[string]schema.GroupVersionResource{"Deployment": deployments, "StatefulSet": statefulSetsAPI, "DaemonSet": daemonSetsAPI}
	for kind, resource := range kinds {
		c.up.create(resource, workloadYAML(kind, resource.Resource, privileged))
	}
	for _, resource := range kinds {
		c.awaitWarning(resource, resource.Resource, `violates PodSecurity "baseline:latest"`)
		c.up.patch(resource, resource.Resource, setImage("app:2"))
	}
	for _, resource := range kinds {
		c.down.awaitLabelled(pods, "app="+resource.Resource, 1)
		c.awaitWell(resource, resource.Resource)
	}
	if !c.env.IsV011() {
		c.up.create(pods, workloadYAML("Pod", "bare", privileged))
		c.awaitError(pods, "bare", `violates PodSecurity "baseline:latest"`)
		c.up.delete(pods, "bare")
		c.up.awaitGone(pods, "bare")
	}
}

func checkSchedulingWarning(c check) {
	c.up.create(deployments, workloadYAML("Deployment", "web", `{nodeSelector: {absent: label}, containers: [{name: app, image: "app:1"}]}`))
	c.up.patch(deployments, "web", `{"spec":{"replicas":3}}`)
	c.down.awaitLabelled(pods, "app=web", 3)
	if message := c.awaitWarning(deployments, "web", "didn't match Pod's node affinity/selector"); strings.Count(message, "FailedScheduling") != 1 {
		c.t.Errorf("three pods with one trouble gave: %s", message)
	}
	c.up.patch(deployments, "web", `{"spec":{"template":{"spec":{"nodeSelector":null}}}}`)
	c.up.await(deployments, "web", "{.status.readyReplicas}", "3")
	c.awaitWell(deployments, "web")
}

// checkContainerWarnings plays the kubelet. It leaves a warning standing, which a restart must not write again.
func checkContainerWarnings(c check) {
	c.up.create(deployments, strings.Replace(deploymentYAML("web", 1), "metadata: {labels: {", `metadata: {labels: {`+framework.ManualPod+`: "true", `, 1))
	pod := c.down.awaitLabelled(pods, "app=web", 1)[0]
	setContainer := func(fields string) {
		c.down.patch(pods, pod.GetName(), `{"status":{"containerStatuses":[{"name":"app","image":"app:1","imageID":"",`+fields+`}]}}`, "status")
	}
	c.down.create(eventsAPI, fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: mount}, type: Warning, reason: FailedMount, message: "secret %[1]s/login not found",
  involvedObject: {apiVersion: v1, kind: Pod, namespace: %[1]s, name: %[2]s, uid: %[3]s}}`, c.down.namespace, pod.GetName(), pod.GetUID()))
	c.awaitWarning(deployments, "web", "FailedMount: secret containers/login not found")

	setContainer(`"ready":false,"restartCount":0,"state":{"waiting":{"reason":"ErrImagePull","message":"manifest unknown"}}`)
	c.awaitWarning(deployments, "web", `ImagePullBackOff: container "app" cannot pull "app:1": manifest unknown`)
	if !c.env.IsV011() {
		c.awaitOutput("get pods", "0/1 ErrImagePull")
		c.awaitOutput("describe deployment web", "manifest unknown")
	}
	setContainer(`"ready":true,"restartCount":0,"state":{"running":{}}`)
	c.down.patch(pods, pod.GetName(), `{"status":{"phase":"Running"}}`, "status")
	c.awaitWell(deployments, "web")

	setContainer(`"ready":false,"restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":137,"reason":"OOMKilled"}}`)
	c.awaitWarning(deployments, "web", `CrashLoopBackOff: container "app" keeps exiting with code 137 (OOMKilled)`)
}
