//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
)

// These checks are of TestTeamsShareClusters.

const smallPodSpec = `{containers: [{name: app, image: "app:1", resources: {requests: {cpu: 10m, memory: 1Mi}}}]}`

// checkQuotaAcrossNamespaces has four namespaces each ask for the whole quota of ten pods at once.
func checkQuotaAcrossNamespaces(all teams) {
	s := all.of(all.search)
	var parts []check
	for i := range 4 {
		parts = append(parts, newCheck(s, fmt.Sprint("part-", i)))
	}
	app := s.env.Unique("app")
	for _, c := range parts {
		c.up.create(deployments, strings.Replace(workloadYAML("Deployment", app, smallPodSpec), "spec: {", "spec: {replicas: 10, ", 1))
	}
	// No pod is deleted, so an overshoot would stay.
	running := s.down("").awaitLabelled(pods, "app="+app, 10)
	steady := func() error {
		if now := s.down("").awaitLabelled(pods, "app="+app, 10); now[0].GetUID() != running[0].GetUID() {
			return errors.New("the pods were replaced")
		}
		return nil
	}
	framework.Consistently(s.t, 5*time.Second, "ten pods run", steady)

	all.setQuota(all.search, "pods=4")
	s.up("").awaitText(namespaces, "default", annotationField(workload.AnnotationUsagePrefix+"west"), `"pods":"4"`)
	framework.Consistently(s.t, 3*time.Second, "a lower limit stops nothing", steady)
	all.setQuota(all.search, "pods=40")
	s.down("").awaitLabelled(pods, "app="+app, 40)

	c := parts[0]
	c.syncedNow(c.up.namespace, claimsAPI, strings.Replace(dataClaim, "1Gi", "9Gi", 1))
	c.syncedNow(c.up.namespace, services, serviceYAML("door", "NodePort"))
	c = parts[3]
	c.up.create(claimsAPI, strings.Replace(dataClaim, "1Gi", "2Gi", 1))
	c.up.create(services, serviceYAML("door", "NodePort"))
	c.up.create(services, serviceYAML("wide", "LoadBalancer"))
	c.awaitError(claimsAPI, "data", "exceeded quota")
	c.awaitError(services, "door", "services.nodeports")
	c.awaitError(services, "wide", "services.loadbalancers")
	parts[0].up.delete(services, "door")
	c.down.awaitObject(services, "door")
}

func checkTenantsOwnLimits(all teams) {
	c := newCheck(all.of(all.billing), "own")
	c.apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: defaults}, spec: {limits: [{type: Container, defaultRequest: {cpu: 50m, memory: 1Mi}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: own}, spec: {hard: {pods: 1, count/pods: 1, requests.cpu: 1}}}
---
` + deploymentYAML("web", 9))
	c.up.awaitText(deployments, "web", "{.status.conditions[*].message}", "exceeded quota: own")
	c.up.await(quotasAPI, "own", `{.status.used.pods} {.status.used.requests\.cpu}`, "1 50m")
	c.awaitOutput("describe quota own", "requests.cpu 50m 1")
	c.down.awaitLabelled(pods, "app=web", 1)

	// A mirror that is lost comes back, although kcp's own count is then past the limit.
	c.up.patch(quotasAPI, "own", `{"spec":{"hard":{"count/replicasets.apps":"0"}}}`)
	c.up.await(quotasAPI, "own", `{.status.hard.count/replicasets\.apps}`, "0")
	set := c.up.awaitLabelled(replicaSets, "app=web", 1)[0]
	c.up.delete(replicaSets, set.GetName())
	c.up.awaitReplacement(replicaSets, &set)

	c.up.create(quotasAPI, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: `+quota.Name+`}, spec: {hard: {pods: 100}}}`)
	c.up.awaitText(quotasAPI, quota.Name, errorNote, "choose another")
	c.kubectl("delete quota own " + quota.Name)
	c.down.awaitLabelled(pods, "app=web", 6)
	c.up.awaitText(deployments, "web", "{.status.conditions[*].message}", "exceeded quota")
}

func checkSyncedLimits(all teams) {
	c := newCheck(all.of(all.env.NewTenant("--timeout=4m")), "large")
	limit := func(limits, shown string) {
		all.setQuota(c.tenant, limits)
		c.scene.up("").awaitText(namespaces, "default", annotationField(workload.AnnotationUsagePrefix+"west"), shown)
	}
	limit("bytes=1Mi", `"bytes":"1Mi"`)
	large := strings.Repeat("x", 400<<10)
	for i := range 2 {
		c.syncedNow("large", configMaps, configMapYAML(fmt.Sprint("large-", i), large))
	}
	c.up.create(configMaps, configMapYAML("large-2", large))
	c.up.awaitText(configMaps, "large-2", errorNote, "may have 1Mi bytes")
	c.syncedNow("large", configMaps, configMapYAML("small", "blue"))
	framework.Must(c.t, c.down.lacks(configMaps, "large-2")())
	c.up.delete(configMaps, "large-0")
	c.down.await(configMaps, "large-2", "{.data.key}", large)
	c.up.await(configMaps, "large-2", errorNote, "")

	limit("bytes=1 objects=1", `"objects":"1"`)
	c.up.awaitText(configMaps, "large-1", errorNote, "any copy stays as it is")
	c.down.require(configMaps, "large-1", "{.data.key}", large)
	c.up.delete(configMaps, "large-1")
	c.down.awaitGone(configMaps, "large-1")

	all.setQuota(c.tenant, "bytes-")
	c.up.await(configMaps, "large-2", errorNote, "")
	c.up.create(configMaps, configMapYAML("one-more", "blue"))
	c.up.awaitText(configMaps, "one-more", errorNote, "may have 1 objects")
	c.up.patch(configMaps, "small", `{"data":{"key":"green"}}`)
	c.down.await(configMaps, "small", "{.data.key}", "green")
}
