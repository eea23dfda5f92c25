//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

func TestWorkspaceFeelsLikeKubernetes(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		gateway, kind := env.StartGateway(1), newCustomKind(env)
		env.Cluster.Install(kind.crdYAML())
		s := newLargeScene(t, env, sceneOptions{allDefaults: true, resources: []string{kind.name()}, target: framework.TargetOptions{Flags: append(gateway.SyncFlags(),
			"--syncer-arg=--return-secrets-of="+kind.name(), "--syncer-arg=--namespace-fields="+kind.name()+":spec.backups[*].namespace",
			"--syncer-arg=--shared-namespaces=shared", "--syncer-arg=--allow-endpoint-cidrs=10.96.0.0/15")}})
		if _, err := s.tenant.Kube.Discovery().OpenAPIV3().Paths(); err != nil {
			t.Errorf("bind has ended, and kubectl cannot explain or validate: %v", err)
		}
		pluginSays(t, env.Location.Client, "doctor", "imported and compatible")
		// These need the gateway for a subresource, a field selector or a typed client's body.
		throughGateway := func(run func(check)) func(check) {
			return func(c check) {
				tenant := *c.tenant
				tenant.Client = env.NewClient(gateway.Through(0, c.tenant.Access))
				c.tenant = &tenant
				run(c)
			}
		}
		checks{
			"everyday": checkEverydayCommands, "rollout": checkRollouts, "editing": checkAppliesAndEdit, "helm-watcher": func(c check) { checkHelm(c, "--wait") },
			"cron": checkCronJobMirrors, "stateful": checkStatefulSetsBelongings, "policies": checkTenantsPolicies,
			"writes": throughGateway(checkPodWrites), "eviction": throughGateway(checkEviction), "orphans": throughGateway(checkOrphansAndAdoption),
			"clients": throughGateway(checkGoClientsCalls), "lenient": throughGateway(checkWhatKubernetesLetsPass),
			"operator": throughGateway(func(c check) { checkOperatorsService(c, kind) }),
			"mistakes": checkMistakesFailAtApply, "stored": checkStoredObjectsGetDefaults, "rules": checkClustersOwnRules,
		}.run(s)
		checks{"lists": throughGateway(checkListsMerge)}.run(s)
		if !env.KCPIsAtLeast("v0.28.0") {
			checks{"lists-in-kcp": checkListsMerge}.run(s) // Our schemas must let kcp merge, where it still can.
		}
		checks{"outage": func(c check) { checkAdmissionNeverBlocks(c, gateway) }}.run(s)

		// These are of a location whose clusters do not judge.
		env.Location.Plugin("sync", s.target.Name, "--syncer-image=unused", "--output-file=-", "--admission=false")
		framework.Eventually(t, "kcp takes a mistake", func() error {
			_, err := s.tenant.TryApply(badService, "--dry-run=server")
			return err
		})
		checks{
			"defaults": checkSchemaDefaults, "helm-legacy": func(c check) { checkHelm(c, "--wait=legacy") }, "endpoints": checkEndpoints,
			"classes": checkClassesAndSystemNamespace, "refusals": checkRefusalsFailEveryWait, "values": checkClustersValuesComeBack,
		}.run(s)
		s.makesClasses = true
		s.requireQuietRestart()
	}, framework.FullSchemas, framework.PrivateKCP) // Its schemas would stall a shared one for minutes.
}

func checkEverydayCommands(c check) {
	c.kubectl("create deployment web --image=web:1 --port=8080")
	c.kubectl("expose deploy web --port=80 --target-port=8080")
	c.kubectl("scale deploy web --replicas=2")
	c.kubectl("wait deploy/web --for=jsonpath={.status.readyReplicas}=2 --timeout=2m")
	c.kubectl("wait deploy/web --for=condition=Available --timeout=2m")
	running := c.down.awaitLabelled(pods, "app=web", 2)
	c.up.awaitLabelled(pods, "app=web", 2)
	c.kubectl("wait pod --selector=app=web --for=condition=Ready --timeout=2m")
	address := c.down.awaitText(services, "web", "{.spec.clusterIP}", "")
	c.awaitOutput("get all", "deployment.apps/web 2/2 2 2", "service/web ClusterIP "+address,
		"pod/"+running[0].GetName()+" 1/1 Running 0", "pod/"+running[1].GetName()+" 1/1 Running 0",
		"replicaset.apps/"+running[0].GetOwnerReferences()[0].Name+" 2 2 2")
	c.awaitOutput("get deploy,rs,po,sts,job,cj,svc,ing,pvc,hpa -o name", "deployment.apps/web", "pod/web-")
	c.awaitOutput("explain deployment.spec.template.spec.containers.image", "Container image name")
	c.awaitOutput("describe pod "+running[0].GetName(), "Namespace: everyday", "Controlled By: ReplicaSet/web-", "Node: simulated")
}

func checkRollouts(c check) {
	c.kubectl("create deployment web --image=web:1")
	c.kubectl("rollout status deploy/web --timeout=2m")
	first := c.up.get(deployments, "web").Object["spec"].(map[string]any)["template"]
	c.kubectl("set image deploy/web web=web:2")
	c.kubectl("annotate deploy/web kubernetes.io/change-cause=second")
	c.kubectl("rollout status deploy/web --timeout=2m")
	c.down.require(deployments, "web", imageField+" {.status.updatedReplicas}", "web:2 1")

	// The history must not depend on the mirrors' own memory.
	for _, set := range c.up.awaitLabelled(replicaSets, "app=web", 2) {
		c.up.delete(replicaSets, set.GetName())
		c.up.awaitReplacement(replicaSets, &set)
	}
	c.awaitOutput("rollout history deploy/web", "1 <none>", "2 second")
	c.kubectl("rollout undo deploy/web")
	c.kubectl("rollout status deploy/web --timeout=2m")
	c.down.require(deployments, "web", imageField, "web:1")
	undone := asTyped[appsv1.Deployment](c.t, c.up.get(deployments, "web").Object).Spec.Template
	if diff := cmp.Diff(asTyped[corev1.PodTemplateSpec](c.t, first.(map[string]any)), undone); diff != "" {
		c.t.Errorf("undo did not restore the tenant's template (-first +undone):\n%s", diff)
	}
	c.awaitOutput("rollout history deploy/web", "2 second 3 ")
	c.down.awaitLabelled(replicaSets, "app=web", 2)
	c.up.await(deployments, "web", annotationField(workload.AnnotationMirror), "")
	c.kubectl("rollout restart deploy/web")
	c.kubectl("rollout status deploy/web --timeout=2m")
	c.up.awaitLabelled(replicaSets, "app=web", 3)
}

func checkAppliesAndEdit(c check) {
	for name, flags := range map[string][]string{"client": nil, "server": {"--server-side"}} {
		manifest := deploymentYAML(name, 1) + "---\n" + serviceYAML(name, "NodePort")
		c.apply(manifest, flags...)
		allocated := "{.spec.clusterIP} {.spec.ports[0].nodePort}"
		c.down.awaitObject(services, name)
		values := c.down.awaitText(services, name, allocated, " ")
		c.up.await(services, name, allocated, values)
		c.apply(strings.NewReplacer("app:1", "app:2", "port: 80", "port: 80, targetPort: 81").Replace(manifest), flags...)
		c.down.await(deployments, name, imageField, "app:2")
		c.down.await(services, name, allocated+" {.spec.ports[0].targetPort}", values+" 81")
		c.up.await(services, name, allocated, values)
	}
	framework.Must(c.t, c.tenant.Run(framework.Command{
		Path: servers.KubeTool("kubectl"), Args: []string{"edit", "deploy/client", "--namespace=" + c.up.namespace},
		Env: []string{"KUBE_EDITOR=sed -i s/app:2/app:3/"},
	}).Err)
	c.down.await(deployments, "client", imageField, "app:3")
}

func checkSchemaDefaults(c check) {
	c.up.create(deployments, workloadYAML("Deployment", "web", `{containers: [{name: app, image: "app:1", ports: [{containerPort: 80}]}]}`))
	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
	c.up.create(statefulSetsAPI, workloadYAML("StatefulSet", "db", plainPodSpec))
	c.up.create(cronJobsAPI, workloadYAML("CronJob", "tick", batchPodSpec))
	for _, field := range []struct {
		resource   schema.GroupVersionResource
		name, path string
	}{
		{deployments, "web", "{.spec.replicas} {.spec.strategy} {.spec.revisionHistoryLimit} {.spec.progressDeadlineSeconds} {..ports[0].protocol}"},
		{deployments, "web", "{..restartPolicy} {..schedulerName} {..terminationGracePeriodSeconds}"},
		{services, "web", "{.spec.type} {.spec.sessionAffinity} {.spec.ports[0].protocol}"},
		{statefulSetsAPI, "db", "{.spec.replicas} {.spec.podManagementPolicy} {.spec.updateStrategy}"},
		{cronJobsAPI, "tick", "{.spec.concurrencyPolicy} {.spec.suspend} {.spec.successfulJobsHistoryLimit}"},
	} {
		want, err := fieldOf(c.down.awaitObject(field.resource, field.name), field.path)
		framework.Must(c.t, err)
		c.up.require(field.resource, field.name, field.path, want)
	}
	c.kubectl("rollout status statefulset/db --timeout=2m")
}

func checkHelm(c check, wait string) {
	helm := func(verb string, flags ...string) error {
		_, err := c.tenant.TryHelm(append([]string{verb, "site", "testdata/chart", "--namespace=" + c.up.namespace, wait}, flags...)...)
		return err
	}
	for i, verb := range []string{"install", "upgrade"} {
		image := fmt.Sprint("site:", i+1)
		framework.Must(c.t, helm(verb, "--timeout=3m", "--set=image="+image))
		c.down.require(deployments, "site", imageField+" {.status.updatedReplicas}", image+" 2")
		c.down.require(jobs, "migrate", imageField+" {.status.succeeded}", image+" 1")
		c.down.require(statefulSetsAPI, "cache", imageField, image)
	}
	// Waiting must mean something: pods that cannot be scheduled fail the upgrade.
	if err := helm("upgrade", "--timeout=8s", "--no-hooks", "--set=nodeSelector.absent=label"); err == nil || !strings.Contains(err.Error(), "deadline exceeded") {
		c.t.Errorf("an upgrade that never became ready gave: %v", err)
	}
}

func checkCronJobMirrors(c check) {
	c.up.create(cronJobsAPI, workloadYAML("CronJob", "tick", batchPodSpec))
	c.down.awaitObject(cronJobsAPI, "tick")
	// This is what the schedule would make, without the wait for a full minute.
	_, err := c.target.Cluster.TryKubectl("create", "job", "tick-1", "--from=cronjob/tick", "--namespace="+c.down.namespace)
	framework.Must(c.t, err)
	c.up.await(jobs, "tick-1", "{.status.succeeded} {.metadata.ownerReferences[0].name} {.metadata.finalizers[*]}", "1 tick "+c.target.MirrorFinalizer())
	pod := c.up.awaitLabelled(pods, "job-name=tick-1", 1)[0]
	c.up.await(pods, pod.GetName(), "{.status.phase} {.metadata.ownerReferences[0].name}", "Succeeded tick-1")
	c.kubectl("delete job tick-1 --timeout=2m")
	framework.Must(c.t, c.down.lacks(jobs, "tick-1")())
	c.up.awaitGone(pods, pod.GetName())
}
