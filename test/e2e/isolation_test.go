//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const (
	isolationName = "kcp-isolation"
	enforcedLevel = `{.metadata.labels.pod-security\.kubernetes\.io/enforce}`
)

// policyAdmits evaluates a namespace's policy against another namespace's real labels. No test cluster enforces one.
func policyAdmits(to place, from string) bool {
	to.t.Helper()
	policy := asTyped[networkingv1.NetworkPolicy](to.t, to.awaitObject(policiesAPI, isolationName).Object)
	peerLabels := labels.Set(place{to.t, to.client, ""}.awaitObject(namespaces, from).GetLabels())
	return slices.ContainsFunc(policy.Spec.Ingress[0].From, func(peer networkingv1.NetworkPolicyPeer) bool {
		selector, err := metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
		framework.Must(to.t, err)
		return selector.Matches(peerLabels)
	})
}

func TestTenantsAreIsolatedAsTheOperatorSays(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		s := newScene(t, env, sceneOptions{target: framework.TargetOptions{Flags: []string{"--syncer-arg=--namespace-labels=team=blue, cost=low"}}})
		stranger := s.downOf(s.newTenant(), "default")
		checks{
			"labels": checkNamespaceLabelsAreTheOperators, "addresses": checkExternalIPsAreRefused, "tokens": checkSecretGetsNoClusterToken,
			"first": checkNothingRunsBeforeItsPolicy, "exposed": checkExposedServiceHasAPolicy,
		}.run(s)
		up, down, cluster := s.up("default"), s.down("default"), s.down("")
		for from, want := range map[string]bool{down.namespace: true, s.down("labels").namespace: true, "kube-system": true, stranger.namespace: false} {
			if got := policyAdmits(down, from); got != want {
				t.Errorf("the policy admits namespace %s: %v, want %v", from, got, want)
			}
		}

		policy := down.get(policiesAPI, isolationName)
		down.delete(policiesAPI, isolationName)
		down.awaitReplacement(policiesAPI, policy)
		down.patch(policiesAPI, isolationName, `{"spec":{"podSelector":{"matchLabels":{"only":"some"}}}}`)
		down.await(policiesAPI, isolationName, "{.spec.podSelector}", "{}")
		cluster.patch(namespaces, down.namespace, `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":null,"by":"hand"}}}`)
		cluster.await(namespaces, down.namespace, enforcedLevel+" {.metadata.labels.team} {.metadata.labels.cost}", "baseline blue low")

		s.syncer.Options.Flags = []string{"--pod-security=Restricted", "--namespace-quota=services=1,requests.memory=1024Mi", "--ingress-namespaces=kubernetes.io/metadata.name=default"}
		s.syncer.Restart()
		cluster.await(namespaces, down.namespace, enforcedLevel, "restricted")
		down.await(quotasAPI, isolationName, "{.status.used.services}", "0")
		down.awaitText(policiesAPI, isolationName, "{.spec.ingress}", "kubernetes.io/metadata.name")
		if !policyAdmits(down, "default") || policyAdmits(down, "kube-system") {
			t.Error("the policy does not follow --ingress-namespaces")
		}
		up.create(services, serviceYAML("one", "ClusterIP"))
		down.awaitObject(services, "one")
		up.create(services, serviceYAML("two", "ClusterIP"))
		up.awaitText(services, "two", syncError, "exceeded quota: "+isolationName)

		s.syncer.Options.Flags = []string{"--pod-security=none", "--network-policy=false"}
		s.syncer.Restart()
		down.awaitGone(policiesAPI, isolationName)
		down.awaitObject(services, "two")
		cluster.await(namespaces, down.namespace, enforcedLevel+"{.metadata.labels.by}", "hand")
	})
}

func checkNamespaceLabelsAreTheOperators(c check) {
	c.scene.up("").patch(namespaces, c.up.namespace, `{"metadata":{"annotations":{"`+workload.AnnotationIsolated+`":"false"},
		"labels":{"pod-security.kubernetes.io/enforce":"privileged","team":"red","`+workload.LabelTenant+`":"other"}}}`)
	c.up.create(deployments, workloadYAML("Deployment", "web", `{hostNetwork: true, containers: [{name: app, image: app}]}`))
	c.awaitWarning(deployments, "web", "violates PodSecurity")
	c.scene.down("").require(namespaces, c.down.namespace, enforcedLevel+` {.metadata.labels.team} {.metadata.labels.kcp\.io/tenant-id}`,
		"baseline blue "+c.target.TenantID(c.tenant.Cluster))
}

func checkExternalIPsAreRefused(c check) {
	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}}`)
	c.awaitError(services, "web", "spec.externalIPs is not allowed")
	framework.Must(c.t, c.down.lacks(services, "web")())
}

func checkExposedServiceHasAPolicy(c check) {
	c.up.create(services, `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}`)
	c.down.await(policiesAPI, "kcp-exposed-web", "{.spec.ingress}", `[{"ports":[{"port":80,"protocol":"TCP"}]}]`)
	c.up.delete(services, "web")
	c.down.awaitGone(policiesAPI, "kcp-exposed-web")
}

func checkSecretGetsNoClusterToken(c check) {
	c.up.awaitObject(serviceAccounts, "default")
	c.up.create(secrets, `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: wanted, annotations: {kubernetes.io/service-account.name: default}}}`)
	token := c.up.awaitText(secrets, "wanted", "{.data.token}", "ZXlK")
	c.down.await(secrets, "wanted", "{.type} {.data.token}"+annotationField(corev1.ServiceAccountNameKey), "Opaque "+token)
}

func checkNothingRunsBeforeItsPolicy(c check) {
	namespace := c.target.DownstreamNamespace(c.tenant, "unguarded")
	refusal := c.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Resource: "networkpolicies", Namespace: namespace, Writes: true}, Action: proxy.Status(422)})
	c = newCheck(c.scene, "unguarded")
	c.up.create(deployments, deploymentYAML("web", 1))
	c.awaitError(deployments, "web", "cannot isolate this namespace")
	c.target.AwaitCondition(workload.ConditionSyncing, corev1.ConditionFalse, "cannot isolate")
	framework.Must(c.t, c.down.lacks(deployments, "web")())
	refusal.Remove()
	c.up.await(deployments, "web", "{.status.readyReplicas}"+syncError, "1")
}

func TestAdoptedNamespacesAreIsolatedOnlyOnRequest(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		s := newStockScene(t, env)
		up, down, cluster := s.up("default"), s.down("default"), s.down("")
		up.awaitAPI(deployments)
		up.create(deployments, workloadYAML("Deployment", "agent", `{containers: [{name: app, image: app, securityContext: {privileged: true}}]}`))
		up.await(deployments, "agent", "{.status.readyReplicas}", "1")

		s.syncer.Kill()
		s.syncer.Options.Stock = false
		s.syncer.Start()
		up.patch(deployments, "agent", `{"spec":{"replicas":2}}`)
		up.await(deployments, "agent", "{.status.readyReplicas}", "2")
		fresh := newCheck(s, "fresh")
		fresh.down.awaitObject(policiesAPI, isolationName)
		cluster.require(namespaces, fresh.down.namespace, enforcedLevel, "baseline")
		cluster.require(namespaces, down.namespace, enforcedLevel, "")
		framework.Must(t, down.lacks(policiesAPI, isolationName)())
		for _, missing := range []string{"patch on namespaces", "patch, delete on networkpolicies", "list, watch on pods", "list, watch on events"} {
			if count := strings.Count(s.syncer.Log(), missing); count != 1 {
				t.Errorf("%q was logged %d times, want once", missing, count)
			}
		}

		env.Location.Plugin("sync", s.target.Name, "--syncer-image=example.com/syncer:test", "--resources=deployments.apps,services", "--output-file="+s.target.ManifestFile)
		env.Cluster.Kubectl("apply", "-f", s.target.ManifestFile)
		s.syncer.Restart()
		cluster.patch(namespaces, down.namespace, annotationPatch(workload.AnnotationIsolated, "true"))
		cluster.await(namespaces, down.namespace, enforcedLevel, "baseline")
		down.awaitObject(policiesAPI, isolationName)
	})
}
