//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestSyncerDoesNotFightTheCluster(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newLargeScene(t, env, sceneOptions{resources: []string{"jobs", "horizontalpodautoscalers", "persistentvolumeclaims", "serviceaccounts"}})
		checks{
			"autoscaler": checkAutoscalerTakesReplicas, "additions": checkLocalAdditions, "ignored": checkIgnoredFields, "accounts": checkAccountPullSecrets,
			"services": checkAllocatedAddresses, "volumes": checkBoundVolume,
			"jobs": checkJobRunsOnce, "exported": checkExportedJob, "selector": checkSelectorChange, "immutable": checkImmutableData,
		}.run(s)
		up, down := s.up("autoscaler"), s.down("autoscaler")
		before, writes := down.get(autoscalersAPI, "web"), s.writesOfARestart()
		// The cluster revises an autoscaler's status by its own clock, and that must come up.
		if down.get(autoscalersAPI, "web").GetResourceVersion() != before.GetResourceVersion() {
			writes = slices.DeleteFunc(writes, func(write proxy.Request) bool {
				return strings.HasSuffix(write.Path, "/horizontalpodautoscalers/web/status")
			})
		}
		s.requireNone(writes)
		down.require(deployments, "web", "{.spec.replicas}", "5")
		up.delete(autoscalersAPI, "web")
		if !env.IsV011() {
			// The autoscaler's last word stands, as on Kubernetes, until the tenant has another.
			up.awaitGone(autoscalersAPI, "web")
			up.require(deployments, "web", "{.spec.replicas}", "5")
			up.patch(deployments, "web", `{"spec":{"replicas":2}}`)
		}
		down.await(deployments, "web", "{.spec.replicas}", "2")
	}, framework.EarlyStart)
}

func checkAutoscalerTakesReplicas(c check) {
	c.up.create(deployments, deploymentYAML("web", 2))
	c.up.await(deployments, "web", "{.status.readyReplicas}", "2")
	c.up.create(autoscalersAPI, `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
  spec: {minReplicas: 5, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
	c.up.await(deployments, "web", "{.status.readyReplicas}", "5")
	c.up.patch(deployments, "web", setImage("app:2"))
	c.down.await(deployments, "web", imageField, "app:2")
	c.down.require(deployments, "web", "{.spec.replicas}", "5")
	c.up.await(deployments, "web", "{.status.updatedReplicas} {.status.replicas} {.status.readyReplicas}", "5 5 5")
	// The cluster has no metrics, and its tenant should know.
	c.awaitWarning(autoscalersAPI, "web", "FailedGetResourceMetric")
}

func checkLocalAdditions(c check) {
	injectSidecar(c, "deployments", "/spec/template/spec")
	c.up.create(deployments, workloadYAML("Deployment", "web", `{hostname: mine, containers: [{name: app, image: "app:1"}]}`))
	c.down.awaitObject(deployments, "web")
	c.down.patch(deployments, "web", `{"spec":{"template":{"spec":{"subdomain":"local"}}}}`)
	c.up.patch(deployments, "web", `{"spec":{"template":{"spec":{"hostname":null}}}}`)
	c.down.await(deployments, "web", "{..containers[*].name}/{..subdomain}/{..hostname}", "app sidecar/local/")
}

func checkIgnoredFields(c check) {
	c.up.create(deployments, deploymentYAML("web", 1))
	c.up.patch(deployments, "web", annotationPatch(workload.AnnotationIgnoreFields, "spec..replicas["))
	c.awaitError(deployments, "web", "cannot read a field")
	const fields = "spec.replicas,\r\n spec.template.spec.containers[name=app].image"
	c.up.patch(deployments, "web", annotationPatch(workload.AnnotationIgnoreFields, fields))
	c.down.await(deployments, "web", annotationField(workload.AnnotationIgnoreFields), fields)
	_, err := c.target.Cluster.TryKubectl("set", "image", "deployment/web", "app=mirror/app:1", "--namespace="+c.down.namespace)
	framework.Must(c.t, err)
	c.down.patch(deployments, "web", `{"spec":{"replicas":2}}`)
	c.up.patch(deployments, "web", `{"spec":{"revisionHistoryLimit":4}}`)
	c.down.await(deployments, "web", "{.spec.revisionHistoryLimit} {.spec.replicas} "+imageField, "4 2 mirror/app:1")
	c.awaitWell(deployments, "web")
}

// checkAccountPullSecrets does what OpenShift's controller does to every ServiceAccount.
func checkAccountPullSecrets(c check) {
	c.up.create(serviceAccounts, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}, imagePullSecrets: [{name: own}]}`)
	for _, name := range []string{"robot", "default"} {
		c.down.awaitText(serviceAccounts, name, "{.metadata.annotations}", workload.AnnotationSource)
		c.down.patch(serviceAccounts, name, `{"imagePullSecrets":[{"name":"generated"}]}`)
		c.up.patch(serviceAccounts, name, `{"metadata":{"labels":{"edited":"yes"}}}`)
		c.down.await(serviceAccounts, name, "{.metadata.labels.edited} {.imagePullSecrets[*].name}", "yes generated")
	}
	c.up.create(deployments, workloadYAML("Deployment", "web", `{serviceAccountName: robot, containers: [{name: app, image: app}]}`))
	pod := asTyped[corev1.Pod](c.t, c.down.awaitLabelled(pods, "app=web", 1)[0].Object)
	requireWorkspaceToken(c, awaitContainerView(c.down, pod, pod.Spec.Containers[0]).files[accountDirectory+"/token"], "robot")
}

func checkAllocatedAddresses(c check) {
	const allocated = "{.spec.clusterIP} {.spec.ports[0].nodePort}"
	c.up.create(services, serviceYAML("inner", "ClusterIP"))
	c.up.create(services, serviceYAML("outer", "NodePort"))
	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, ports: [{name: http, port: 80}]}}`)
	for _, name := range []string{"inner", "outer", "headless"} {
		before, err := fieldOf(c.down.awaitObject(services, name), allocated)
		framework.Must(c.t, err)
		c.up.patch(services, name, `{"metadata":{"labels":{"edited":"yes"}},"spec":{"ports":[{"name":"http","port":80,"targetPort":81},{"name":"more","port":82}]}}`)
		c.down.await(services, name, "{.metadata.labels.edited} {.spec.ports[*].targetPort} "+allocated, "yes 81 82 "+before)
	}
	taken := c.down.awaitText(services, "outer", "{.spec.ports[0].nodePort}", "3")
	c.up.patch(services, "inner", `{"spec":{"type":"NodePort","ports":[{"name":"http","port":80,"nodePort":`+taken+`}]}}`)
	c.awaitError(services, "inner", "provided port is already allocated")
	c.up.patch(services, "outer", `{"spec":{"type":"ClusterIP"}}`)
	c.down.await(services, "inner", "{.spec.ports[0].nodePort}", taken)
	c.awaitWell(services, "inner")
	c.awaitWell(services, "outer")
}

// provideVolume makes a volume that only one claim of a downstream namespace can bind.
func provideVolume(down place, claim string) (name string) {
	down.t.Helper()
	volumes, cluster := corev1.SchemeGroupVersion.WithResource("persistentvolumes"), place{down.t, down.client, ""}
	name = down.namespace + "-" + claim
	cluster.create(volumes, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  claimRef: {namespace: %s, name: %s}, csi: {driver: example.com, volumeHandle: %[1]s}}}`, name, down.namespace, claim))
	down.t.Cleanup(func() {
		framework.Must(down.t, cluster.api(volumes).Delete(context.Background(), name, metav1.DeleteOptions{}))
	})
	return name
}

func checkBoundVolume(c check) {
	volume := provideVolume(c.down, "data")
	c.up.create(claimsAPI, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	c.up.await(claimsAPI, "data", "{.status.phase}", "Bound")
	if !c.env.IsV011() {
		c.up.await(claimsAPI, "data", "{.spec.volumeName}", volume)
	}
	c.up.patch(claimsAPI, "data", `{"metadata":{"labels":{"edited":"yes"}}}`)
	c.down.await(claimsAPI, "data", "{.metadata.labels.edited} {.spec.volumeName} {.status.phase}", "yes "+volume+" Bound")
	c.awaitWell(claimsAPI, "data")
}

func checkJobRunsOnce(c check) {
	c.up.create(jobs, workloadYAML("Job", "once", batchPodSpec))
	c.up.awaitText(jobs, "once", "{.status.completionTime}", "Z")
	job := c.down.get(jobs, "once")
	c.up.patch(jobs, "once", `{"metadata":{"labels":{"edited":"yes"}}}`)
	c.down.await(jobs, "once", "{.metadata.labels.edited}", "yes")
	c.up.patch(jobs, "once", annotationPatch(workload.AnnotationRecreate, "true"))
	c.up.patch(jobs, "once", setImage("app:2"))
	c.awaitError(jobs, "once", "It has finished and will not run again")
	c.down.requireUnreplaced(jobs, job)

	// The cluster cleans this one up the moment that it may.
	c.up.create(jobs, strings.Replace(workloadYAML("Job", "brief", batchPodSpec), "spec: {template", "spec: {ttlSecondsAfterFinished: 0, template", 1))
	if c.env.IsV011() {
		c.up.await(jobs, "brief", "{.status.succeeded}", "1")
	} else {
		c.up.awaitGone(jobs, "brief") // So does the source, where we may delete it.
	}
	c.down.awaitGone(jobs, "brief")
	c.down.delete(jobs, "once")
	c.awaitWell(jobs, "once")
	for _, name := range []string{"once", "brief"} {
		if made := c.syncer.Downstream.Requests(proxy.Match{Resource: "jobs", Namespace: c.down.namespace, Name: name, Status: 201}); len(made) != 1 {
			c.t.Errorf("Job %s was made %d times", name, len(made))
		}
		if name == "once" || c.env.IsV011() {
			c.up.require(jobs, name, "{.status.succeeded}", "1")
		}
	}
}

func checkExportedJob(c check) {
	const labels = `{batch.kubernetes.io/controller-uid: other, controller-uid: other, batch.kubernetes.io/job-name: old, job-name: old}`
	c.up.create(jobs, `{apiVersion: batch/v1, kind: Job, metadata: {name: exported, labels: `+labels+`},
  spec: {selector: {matchLabels: {batch.kubernetes.io/controller-uid: other}}, template: {metadata: {labels: `+labels+`}, spec: `+batchPodSpec+`}}}`)
	c.up.await(jobs, "exported", "{.status.succeeded}", "1")
}

func checkSelectorChange(c check) {
	c.up.create(deployments, deploymentYAML("web", 1))
	old := c.down.awaitObject(deployments, "web")
	c.up.patch(deployments, "web", `{"spec":{"selector":{"matchLabels":{"app":"new"}},"template":{"metadata":{"labels":{"app":"new"}}}}}`)
	c.awaitError(deployments, "web", "field is immutable. The old copy is kept")

	// With another mistake beside it, the replacement would be refused too.
	c.up.patch(deployments, "web", `{"metadata":{"annotations":{"`+workload.AnnotationRecreate+`":"true"}},"spec":{"minReadySeconds":-1}}`)
	c.awaitError(deployments, "web", "spec.minReadySeconds")
	c.down.requireUnreplaced(deployments, old)

	c.up.patch(deployments, "web", `{"spec":{"minReadySeconds":null}}`)
	c.down.await(deployments, "web", "{.spec.selector.matchLabels.app}", "new")
	c.awaitWell(deployments, "web")
	if deletes := c.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Resource: "deployments", Namespace: c.down.namespace, Status: 200}); len(deletes) != 1 {
		c.t.Errorf("the copy was deleted %d times, want once", len(deletes))
	}
}

func checkImmutableData(c check) {
	for _, value := range []string{"first", "second"} {
		c.up.create(configMaps, `{apiVersion: v1, kind: ConfigMap, metadata: {name: fixed}, immutable: true, data: {key: `+value+`}}`)
		c.down.await(configMaps, "fixed", "{.data.key}", value)
		c.up.delete(configMaps, "fixed")
		c.up.awaitGone(configMaps, "fixed")
	}
}
