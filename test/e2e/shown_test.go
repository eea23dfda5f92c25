//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

// These checks are of TestWorkspaceFeelsLikeKubernetes: what tenants are shown of the cluster, and the writes that mirrors take.

var (
	endpointsAPI      = schema.GroupVersionResource{Version: "v1", Resource: "endpoints"}
	slicesAPI         = schema.GroupVersionResource{Group: "discovery.k8s.io", Version: "v1", Resource: "endpointslices"}
	revisionsAPI      = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "controllerrevisions"}
	storageClassesAPI = schema.GroupVersionResource{Group: "storage.k8s.io", Version: "v1", Resource: "storageclasses"}
	budgetsAPI        = schema.GroupVersionResource{Group: "policy", Version: "v1", Resource: "poddisruptionbudgets"}
	controllersAPI    = schema.GroupVersionResource{Version: "v1", Resource: "replicationcontrollers"}

	errorNote = annotationField(workload.AnnotationError)
)

func checkEndpoints(c check) {
	_, pod := runMirroredPod(c, "web")
	c.up.create(services, serviceYAML("web", "ClusterIP"))
	address, _ := fieldOf(pod, "{.status.podIP}")
	target := fmt.Sprint(address, " ", c.up.namespace, " ", pod.GetUID())
	c.up.await(endpointsAPI, "web", "{..ip} {..targetRef.namespace} {..targetRef.uid}", target)
	slice := c.up.awaitLabelled(slicesAPI, "kubernetes.io/service-name=web", 1)[0].GetName()
	c.up.await(slicesAPI, slice, "{..addresses[0]} {..targetRef.namespace} {..targetRef.uid}", target)

	// Without its selector the Service takes the tenant's own.
	c.up.patch(services, "web", `{"spec":{"selector":null}}`)
	c.up.awaitGone(endpointsAPI, "web")
	c.down.awaitGone(endpointsAPI, "web")
	c.down.awaitGone(slicesAPI, slice)
	c.up.create(endpointsAPI, `{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{addresses: [{ip: 192.0.2.40}], ports: [{name: http, port: 80}]}]}`)
	c.down.await(endpointsAPI, "web", "{..ip}", "192.0.2.40")
	for address, objection := range map[string]string{address: "a private address", "169.254.169.254": "a private address", "10.96.0.1": "the cluster itself"} {
		c.up.patch(endpointsAPI, "web", `{"subsets":[{"notReadyAddresses":[{"ip":"`+address+`"}],"ports":[{"port":80}]}]}`)
		c.up.awaitText(endpointsAPI, "web", errorNote, address+" is ")
		c.up.awaitText(endpointsAPI, "web", errorNote, objection)
		c.down.require(endpointsAPI, "web", "{..ip}", "192.0.2.40")
	}
	c.up.patch(endpointsAPI, "web", `{"subsets":[{"addresses":[{"ip":"10.97.0.1"}],"ports":[{"port":80}]}]}`) // The operator has allowed it.
	c.down.await(endpointsAPI, "web", "{..ip}", "10.97.0.1")
}

func checkClassesAndSystemNamespace(c check) {
	name, all := c.env.Unique("class"), c.scene.up("")
	c.target.Cluster.Install(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: ` + name + `}, provisioner: example.com/disk, parameters: {pool: private}}`)
	all.await(storageClassesAPI, name, "{.provisioner}{.parameters}", "example.com/disk")
	shown := all.get(storageClassesAPI, name)
	all.delete(storageClassesAPI, name)
	all.awaitReplacement(storageClassesAPI, shown)
	c.scene.down("").delete(storageClassesAPI, name)
	all.awaitGone(storageClassesAPI, name)

	all.create(storageClassesAPI, `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: mine}, provisioner: example.com/disk}`)
	all.awaitText(storageClassesAPI, "mine", errorNote, "can only be read")
	all.delete(storageClassesAPI, "mine")
	all.awaitGone(storageClassesAPI, "mine")
	all.awaitObject(namespaces, metav1.NamespaceSystem)
}

func checkStatefulSetsBelongings(c check) {
	class := c.env.Unique("class")
	c.target.Cluster.Install(fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %[1]s}, provisioner: example.com/disk, allowVolumeExpansion: true}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s}, spec: {storageClassName: %[1]s, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /none}}}`, class))
	c.up.create(statefulSetsAPI, strings.Replace(workloadYAML("StatefulSet", "db", plainPodSpec), "serviceName:", `updateStrategy: {type: RollingUpdate, rollingUpdate: {}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: `+class+`, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}], serviceName:`, 1))
	c.kubectl("rollout status statefulset/db --timeout=2m")
	c.kubectl("set image statefulset/db app=app:2")
	c.kubectl("rollout status statefulset/db --timeout=2m")
	c.down.require(pods, "db-0", "{.spec.containers[0].image}", "app:2")
	c.up.awaitLabelled(revisionsAPI, "app=db", 2)
	c.kubectl("rollout undo statefulset/db")
	c.up.require(statefulSetsAPI, "db", imageField+"{.spec.template.spec.volumes}{.spec.template.spec.containers[0].env}", "app:1")

	const claim, size = "data-db-0", "{.spec.resources.requests.storage}"
	c.up.await(claimsAPI, claim, "{.status.phase}", "Bound")
	real := c.down.get(claimsAPI, claim)
	c.up.patch(claimsAPI, claim, `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
	c.down.await(claimsAPI, claim, size, "2Gi")
	c.up.patch(claimsAPI, claim, `{"spec":{"resources":{"requests":{"storage":"1Mi"}}}}`)
	c.up.awaitText(claimsAPI, claim, errorNote, "an edit was undone")
	c.up.require(claimsAPI, claim, size, "2Gi")
	c.kubectl("delete statefulset/db --timeout=2m")

	// Neither the garbage collector nor a restore is the tenant's word, and nor is deleting what is to be kept.
	for _, patch := range []string{
		`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"gone","uid":"11111111-1111-1111-1111-111111111111"}]}}`,
		annotationPatch(workload.AnnotationKeep, "true"),
	} {
		mirror := c.up.awaitObject(claimsAPI, claim)
		if c.up.patch(claimsAPI, claim, patch); strings.Contains(patch, "keep") {
			c.down.await(claimsAPI, claim, annotationField(workload.AnnotationKeep), "true")
			c.up.delete(claimsAPI, claim)
		}
		c.up.awaitReplacement(claimsAPI, mirror)
	}
	c.down.requireUnreplaced(claimsAPI, real)
	for _, request := range c.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Resource: claimsAPI.Resource, Namespace: c.down.namespace}) {
		c.t.Errorf("the syncer sent %v", request)
	}
	c.kubectl("annotate pvc/" + claim + " " + workload.AnnotationKeep + "-")
	c.down.await(claimsAPI, claim, annotationField(workload.AnnotationKeep), "")
	c.kubectl("delete pvc/" + claim + " --timeout=2m")
	framework.Must(c.t, c.down.lacks(claimsAPI, claim)())
}

const gatedPodSpec = `{readinessGates: [{conditionType: example.com/warm}], containers: [{name: app, image: "app:1", resources: {requests: {cpu: 100m}}}]}`

// checkPodWrites makes each write to a mirror, and to a tenant's own Pod.
func checkPodWrites(c check) {
	c.up.create(deployments, workloadYAML("Deployment", "web", gatedPodSpec))
	c.up.create(pods, workloadYAML("Pod", "bare", strings.Replace(gatedPodSpec, "{", `{topologySpreadConstraints: [
  {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {tier: a}}, matchLabelKeys: [app]}], `, 1)))
	for _, name := range []string{c.up.awaitLabelled(pods, "app=web", 1)[0].GetName(), "bare"} {
		c.up.await(pods, name, "{.status.phase}", "Running")
		real := c.down.get(pods, name)
		const entries = "{.metadata.labels.colour} {.metadata.annotations.note}"
		c.up.patch(pods, name, `{"metadata":{"labels":{"colour":"red"},"annotations":{"note":"hello"}}}`)
		c.down.await(pods, name, entries, "red hello")
		c.up.await(pods, name, entries+errorNote, "red hello")
		c.up.patch(pods, name, `{"metadata":{"labels":{"colour":null},"annotations":{"note":null}}}`)
		c.down.await(pods, name, entries, " ")

		for _, status := range []string{"True", "False"} {
			c.kubectl(`patch pod/` + name + ` --subresource=status --patch={"status":{"conditions":[{"type":"example.com/warm","status":"` + status + `"}]}}`)
			c.down.await(pods, name, `{.status.conditions[?(@.type=="example.com/warm")].status}`, status)
		}
		c.kubectl(`patch pod/` + name + ` --subresource=resize --patch={"spec":{"containers":[{"name":"app","resources":{"requests":{"cpu":"200m"}}}]}}`)
		c.down.await(pods, name, "{.spec.containers[0].resources.requests.cpu}", "200m")
		c.up.await(pods, name, "{.spec.containers[0].resources.requests.cpu}"+errorNote, "200m")
		c.down.requireUnreplaced(pods, real)
	}
	c.kubectl(`patch deployment/web --subresource=status --type=merge --patch={"metadata":{"annotations":{"note":"seen"}}}`)
	_, err := c.tenant.TryKubectl("patch", "deployment/web", "-n", c.up.namespace, "--subresource=status", "--type=merge",
		`--patch={"metadata":{"annotations":{"note":"refused"}},"status":{"replicas":"many"}}`)
	if c.up.require(deployments, "web", "{.metadata.annotations.note}", "seen"); err == nil {
		c.t.Error("an invalid status was taken")
	}
	c.down.await(deployments, "web", "{.metadata.annotations.note}", "seen")
	c.awaitOutput("get pods --field-selector=status.phase=Running,metadata.name!=bare", "web-")
	c.awaitOutput("get pods --sort-by=.spec.containers[0].resources.requests.cpu", "web-", "bare")
	if output := c.kubectl("get pods --field-selector=status.phase!=Running -o name"); output != "" {
		c.t.Errorf("these are not running: %s", output)
	}
}

func checkEviction(c check) {
	pod, _ := runMirroredPod(c, "web")
	c.up.create(budgetsAPI, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}`)
	c.up.await(budgetsAPI, "web", "{.status.currentHealthy} {.status.disruptionsAllowed}", "1 0")
	evict := func(name string) error {
		return c.tenant.Kube.CoreV1().Pods(c.up.namespace).EvictV1(c.t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	if err := evict(pod.GetName()); !apierrors.IsTooManyRequests(err) {
		c.t.Errorf("an eviction past the budget gives %v", err)
	}
	c.kubectl("delete pdb/web --timeout=2m")
	framework.Must(c.t, evict(pod.GetName()))
	c.down.awaitGone(pods, pod.GetName())

	c.up.create(pods, workloadYAML("Pod", "bare", plainPodSpec))
	c.up.await(pods, "bare", "{.status.phase}", "Running")
	framework.Must(c.t, evict("bare"))
	c.up.awaitGone(pods, "bare")
}

func checkOrphansAndAdoption(c check) {
	pod, _ := runMirroredPod(c, "web")
	set := pod.GetOwnerReferences()[0].Name
	c.kubectl("delete deployment/web --cascade=orphan --timeout=2m")
	c.up.await(replicaSets, set, "{.metadata.ownerReferences}{.metadata.finalizers[0]}", c.target.MirrorFinalizer())
	c.kubectl("scale replicaset/" + set + " --replicas=2")
	c.up.awaitLabelled(pods, "app=web", 2)
	c.down.requireUnreplaced(pods, pod)

	// A pod that is taken out of its ReplicaSet by a label is still the tenant's.
	c.kubectl("label pod/" + pod.GetName() + " app=quarantined --overwrite")
	c.up.await(pods, pod.GetName(), "{.metadata.ownerReferences}{.status.phase}", "Running")
	c.kubectl("delete replicaset/" + set + " --timeout=2m")
	c.down.awaitLabelled(pods, "app=web", 0)
	c.kubectl("logs " + pod.GetName())
	c.kubectl("delete pod/" + pod.GetName() + " --timeout=2m")
	framework.Must(c.t, c.down.lacks(pods, pod.GetName())())

	c.up.create(pods, workloadYAML("Pod", "found", plainPodSpec))
	c.up.await(pods, "found", "{.status.phase}", "Running")
	adopter := c.up.create(controllersAPI, `{apiVersion: v1, kind: ReplicationController, metadata: {name: adopter},
  spec: {selector: {app: found}, template: {metadata: {labels: {app: found}}, spec: `+plainPodSpec+`}}}`)
	c.up.await(pods, "found", "{.metadata.ownerReferences[0].uid}", string(adopter.GetUID()))
	scales := c.tenant.Kube.CoreV1().ReplicationControllers(c.up.namespace)
	scale, err := scales.GetScale(c.t.Context(), "adopter", metav1.GetOptions{})
	framework.Must(c.t, err)
	scale.Spec.Replicas, scale.ResourceVersion = 0, ""
	_, err = scales.UpdateScale(c.t.Context(), "adopter", scale, metav1.UpdateOptions{})
	framework.Must(c.t, err)
	c.up.awaitGone(pods, "found")
}

// checkOperatorsService does by hand what an operator in the cluster would do for a custom resource.
func checkOperatorsService(c check, kind customKind) {
	c.up.create(kind.GroupVersionResource, kind.objectYAML("db", "{backups: [{namespace: default}, {namespace: shared}]}"))
	copied := c.down.awaitObject(kind.GroupVersionResource, "db")
	c.down.require(kind.GroupVersionResource, "db", "{.spec.backups[*].namespace}", c.target.DownstreamNamespace(c.tenant, "default")+" shared")
	c.up.create(kind.GroupVersionResource, kind.objectYAML("stray", "{backups: [{namespace: vault}]}"))
	c.up.awaitText(kind.GroupVersionResource, "stray", errorNote, "--shared-namespaces")
	c.up.delete(kind.GroupVersionResource, "stray")
	own := func(resource schema.GroupVersionResource, manifest string) *unstructured.Unstructured {
		return c.down.create(resource, strings.Replace(manifest, "metadata: {", fmt.Sprintf(
			"metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: db, uid: %q, controller: true}], ", copied.GetAPIVersion(), copied.GetKind(), copied.GetUID()), 1))
	}
	c.down.awaitObject(serviceAccounts, "default")
	own(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: token, annotations: {kubernetes.io/service-account.name: default}}, type: `+string(corev1.SecretTypeServiceAccountToken)+`}`)
	c.down.create(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: unrelated}}`)
	secret := own(secrets, `{apiVersion: v1, kind: Secret, metadata: {name: db-app}, data: {password: b25l}}`)
	own(configMaps, configMapYAML("db-address", "db"))
	own(services, serviceYAML("db", "ClusterIP"))
	own(statefulSetsAPI, workloadYAML("StatefulSet", "db", `{containers: [{name: app, image: "app:1", args: [operators-own]}]}`))

	c.up.await(secrets, "db-app", "{.data.password}", "b25l")
	c.up.await(configMaps, "db-address", "{.data.key}", "db")
	c.up.await(pods, "db-0", "{.status.phase}{..args}", "Running")
	c.up.await(endpointsAPI, "db", "{..targetRef.name}", "db-0")
	c.down.patch(secrets, "db-app", `{"data":{"password":"dHdv"}}`)
	c.up.await(secrets, "db-app", "{.data.password}", "dHdv")
	c.up.patch(secrets, "db-app", `{"data":{"password":"b3du"}}`)
	c.up.await(secrets, "db-app", "{.data.password}", "dHdv")
	c.down.requireUnreplaced(secrets, secret)
	for _, hidden := range []string{"token", "unrelated"} {
		framework.Must(c.t, c.up.lacks(secrets, hidden)())
	}
	c.kubectl("logs db-0")
	if _, err := c.tenant.TryKubectl("exec", "db-0", "-n", c.up.namespace, "--", "true"); err == nil || !strings.Contains(err.Error(), "has a token of that cluster") {
		c.t.Errorf("entering the operator's pod gives %v", err)
	}
	c.up.delete(kind.GroupVersionResource, "db")
	c.up.awaitGone(secrets, "db-app")
	c.up.awaitGone(pods, "db-0")
}
