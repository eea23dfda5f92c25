//go:build node

package node

import (
	"fmt"
	"strings"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework/servers"
)

// checkBasics has each tenant's pod reach what is its own, and nothing else.
func checkBasics(s *site) {
	for _, t := range []*tenant{s.alice, s.bob} {
		s.await("the Service web", t.name, func() string { return t.get("web", 9090, "/whoami") })
		s.awaitWorkspace(t)
	}
	a, b := s.alice, s.bob
	addresses := func(t *tenant) []string {
		return strings.Fields(s.copied(t, "shop", "pods", "{..podIPs[*].ip}") + " " + s.copied(t, "shop", "service/web", "{.spec.clusterIPs[*]}"))
	}
	for _, address := range addresses(a) {
		s.await("its own "+address, a.name, func() string { return a.get(address, 9090, "/whoami") })
		s.requireDropped(b.get(address, 9090, "/whoami"), "another tenant's "+address)
	}
	for _, address := range strings.Fields(s.own("pods", "{..podIP}", "-l", "app="+s.target.SyncerID())) {
		s.requireDropped(a.get(address, 8080, "/healthz"), "the syncer at "+address)
	}
	s.requireDropped(b.get(s.own("service/"+s.target.DNSID(a.Cluster), "{.spec.clusterIP}"), 443, "/"), "another tenant's resolver")
}

// requireDropped wants no answer at all, where a refusal would only show that nothing listens.
func (s *site) requireDropped(answer, what string) {
	s.Helper()
	if !strings.HasPrefix(answer, "error: Get") || !strings.Contains(strings.ToLower(answer), "timeout") {
		s.Errorf("%s answers %q", what, answer)
	}
}

// awaitWorkspace waits until the pod's client reads from its workspace, at both addresses that clients use.
func (s *site) awaitWorkspace(t *tenant) {
	for _, host := range []string{"", "kubernetes.default.svc"} {
		want := fmt.Sprintf(`"data":{"name":%q}`, t.name)
		s.await("the API at "+host, want, func() string {
			answer := t.ask("/api", "host", host, "path", "/api/v1/namespaces/shop/configmaps/owner")
			if strings.Contains(answer, want) {
				return want
			}
			return answer
		})
	}
}

func checkReplacedToken(s *site) {
	a := s.alice
	token := func() string { return a.ask("/read", "file", "/var/run/secrets/kubernetes.io/serviceaccount/token") }
	pod := func() string { return s.copied(a, "shop", "pods", "{.items[*].metadata.uid}") }
	old, podBefore := token(), pod()
	a.Kubectl("delete", "secret", "default-token-kcp", "-n", "shop")
	s.await("a new token in the pod", "true", func() string { now := token(); return fmt.Sprint(now != old && !strings.HasPrefix(now, "error")) })
	access := a.Access
	access.Token = old
	s.await("the old token's refusal", "true", func() string {
		_, err := s.env.NewClient(access).TryKubectl("get", "configmap/owner", "-n", "shop")
		return fmt.Sprint(err != nil)
	})
	s.awaitWorkspace(a)
	if pod() != podBefore {
		s.Error("the pod was replaced")
	}
}

// checkExposure comes from a private and an IPv6 address, which the namespace's own policy does not admit.
func checkExposure(s *site) {
	a := s.alice
	reach := func(p probe) { s.await(string(p), a.name, func() string { return p.ask("/whoami") }) }
	reach(probeAt(servers.NodeIPv6, 30001))
	pod := probeAt(s.copied(a, "shop", "pods", "{..podIP}"), 9090)
	closed := func() string { return fmt.Sprint(strings.Contains(pod.ask("/whoami"), "timeout")) }
	if closed() != "true" {
		s.Error("a port that no Service exposes is open")
	}

	a.Kubectl("expose", "deployment/web", "-n", "shop", "--name=public", "--type=LoadBalancer", "--port=80", "--target-port=9090")
	namespace := s.target.DownstreamNamespace(a.Workspace, "shop")
	s.env.Cluster.Kubectl("wait", "--for=create", "service/public", "-n", namespace, "--timeout=2m")
	s.env.Cluster.Kubectl("patch", "service/public", "-n", namespace, "--subresource=status", "--type=merge",
		`--patch={"status":{"loadBalancer":{"ingress":[{"ip":"`+servers.LoadBalancerIP+`"}]}}}`)
	s.await("the tenant's view", servers.LoadBalancerIP, func() string { return a.field("shop", "service/public", "{..ingress[0].ip}") })
	reach(probeAt(servers.LoadBalancerIP, 80))
	a.Kubectl("delete", "service/public", "-n", "shop")
	s.await("the port's closing", "true", closed)
}

const database = `
{apiVersion: v1, kind: Namespace, metadata: {name: data}}
---
{apiVersion: v1, kind: Service, metadata: {name: db, namespace: data}, spec: {clusterIP: None, selector: {app: db}, ports: [{name: sql, port: 5432}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias, namespace: shop}, spec: {type: ExternalName, externalName: db.data.svc.cluster.local}}
---
{apiVersion: v1, kind: Service, metadata: {name: outside, namespace: shop}, spec: {type: ExternalName, externalName: www.example.com}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: data}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: "` + probeImage + `", args: ["5432"], env: [{name: WHO, value: db}]}]}
`

// checkNames asks for every kind of name in docs/dns.md.
func checkNames(s *site) {
	a := s.alice
	a.Apply(database)
	a.Kubectl("rollout", "status", "statefulset/db", "-n", "data")
	s.await("the pod in another namespace", "db", func() string { return a.get("db-0.db.data", 5432, "/whoami") })
	web, db := strings.Fields(a.field("shop", "service/web", "{.spec.clusterIPs[*]}")), s.copied(a, "data", "pod/db-0", "{.status.podIP}")
	for _, c := range [][3]string{
		{"A", "web", web[0]},
		{"A", "web.shop", web[0]},
		{"A", "web.shop.svc", web[0]},
		{"A", "web.shop.svc.cluster.local", web[0]},
		{"AAAA", "web", web[1]},
		{"SRV", "_http._tcp.web.shop.svc.cluster.local", "web.shop.svc.cluster.local.:9090"},
		{"SRV", "_sql._tcp.db.data", "db-0.db.data.svc.cluster.local.:5432"},
		{"A", "db.data", db},
		{"A", "db-0.db.data.svc.cluster.local", db},
		{"A", strings.ReplaceAll(db, ".", "-") + ".data.pod.cluster.local", db},
		{"A", "alias", db},
		{"A", "outside", "192.0.2.7"},
		{"A", "www.example.com", "192.0.2.7"},
		{"A", "intranet", "192.0.2.8"},
		{"PTR", web[0], "web.shop.svc.cluster.local."},
		{"PTR", s.bob.field("shop", "service/web", "{.spec.clusterIP}"), noSuchHost},
		{"A", "web." + s.target.DownstreamNamespace(s.bob.Workspace, "shop"), noSuchHost},
		{"A", s.target.DNSID(a.Cluster) + "." + s.target.SyncerID(), noSuchHost},
	} {
		for _, over := range []string{"udp", "tcp"} {
			s.await(fmt.Sprint(c[:2], " over ", over), c[2], func() string { return a.lookUp(c[0], c[1], over) })
		}
	}
}

// policyPods has a Service, and a pod on the host's network for each dnsPolicy, at ports from the first on.
func policyPods(firstPort int) string {
	manifest := `{apiVersion: v1, kind: Service, metadata: {name: near}, spec: {ports: [{port: 80}]}}`
	for i, policy := range dnsPolicies {
		manifest += fmt.Sprintf(`
---
{apiVersion: v1, kind: Pod, metadata: {name: p%d}, spec: {hostNetwork: true, dnsPolicy: %s, containers: [{name: c, image: %q, args: ["%[1]d"]}]}}`,
			firstPort+i, policy, probeImage)
	}
	return manifest
}

var dnsPolicies = []string{"ClusterFirst", "ClusterFirstWithHostNet", "Default", "None, dnsConfig: {nameservers: [192.168.77.3]}"}

// checkDNSPolicies compares synced pods with the same pods made in the cluster.
func checkDNSPolicies(s *site) {
	const synced, direct = 7000, 7100
	a, cluster := s.alice, s.env.Cluster
	s.setSyncerArg("--ingress-cidrs=public," + servers.NodeIPv4 + "/32") // As docs/dns.md asks, for pods on the host's network.
	defer s.setSyncerArg("")
	a.Kubectl("create", "namespace", "host")
	namespace := s.target.DownstreamNamespace(a.Workspace, "host")
	cluster.Kubectl("wait", "--for=create", "namespace/"+namespace, "--timeout=2m")
	cluster.Kubectl("annotate", "--overwrite", "namespace", namespace, workload.AnnotationIsolated+"=false")
	cluster.Kubectl("create", "namespace", "host")
	a.Apply(policyPods(synced), "-n", "host")
	cluster.Apply(policyPods(direct), "-n", "host")

	resolved := func(port int) (names string) {
		p := probeAt(servers.NodeIPv4, port)
		s.await(string(p), "", func() string { return p.ask("/whoami") })
		for _, name := range []string{"near", "near.host.svc.cluster.local", "kubernetes.default.svc", "intranet", "www.example.com"} {
			if answer := p.lookUp("A", name, "udp"); answer != noSuchHost {
				names += name + map[bool]string{true: " fails, ", false: ", "}[strings.HasPrefix(answer, "error")]
			}
		}
		return names
	}
	for i, policy := range dnsPolicies {
		want := resolved(direct + i)
		s.Logf("%s resolves %s", policy, want)
		s.await("what resolves with "+policy, want, func() string { return resolved(synced + i) })
	}
	if got, want := probeAt(servers.NodeIPv4, synced+1).lookUp("A", "near", "udp"), a.field("host", "service/near", "{.spec.clusterIP}"); got != want {
		s.Errorf("with %s, near is %s and not the tenant's own %s", dnsPolicies[1], got, want)
	}
	a.Kubectl("delete", "namespace", "host")
	cluster.Kubectl("delete", "namespace", "host", namespace, "--ignore-not-found")
}
