//go:build node

package node

import (
	"strings"
)

// checkTenantsPolicies sends packets through a tenant's own policies. The test gives its orders to port 8080, which the Service door exposes.
func checkTenantsPolicies(s *site) {
	a, b := s.alice, s.bob
	a.Apply(database)
	a.Kubectl("rollout", "status", "statefulset/db", "-n", "data")
	db := s.copied(a, "data", "pod/db-0", "{.status.podIP}")
	policy := func(namespace, spec string) {
		a.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: own}, spec: {`+spec+`}}`, "-n", namespace)
	}
	outcome := func(answer string) string {
		if strings.Contains(strings.ToLower(answer), "timeout") {
			return "dropped"
		}
		return answer
	}
	expect := func(when, want string) {
		s.await("the database "+when, want, func() string { return outcome(a.get(db, 5432, "/whoami")) })
		s.requireDropped(b.get(db, 5432, "/whoami"), "another tenant's database "+when)
	}
	expect("without a policy", "db")
	policy("data", `podSelector: {}`)
	expect("under a default deny", "dropped")
	for _, everybody := range []string{`{from: [{namespaceSelector: {}}]}`, `{}`} {
		policy("data", `podSelector: {}, ingress: [`+everybody+`]`)
		expect("that admits "+everybody, "db")
		policy("data", `podSelector: {}, ingress: [{from: [{namespaceSelector: {matchLabels: {team: web}}}]}]`)
		expect("that admits another team", "dropped")
	}
	for _, t := range []*tenant{a, b} {
		t.Kubectl("label", "namespace", "shop", "team=web")
	}
	expect("that admits this team", "db")
	policy("data", `podSelector: {matchLabels: {app: db}}`)
	expect("that admits nobody", "dropped")
	policy("data", `podSelector: {matchLabels: {app: other}}`)
	expect("beside a pod that admits nobody", "db")

	const door = `podSelector: {}, policyTypes: [Ingress, Egress], ingress: [{ports: [{port: 8080}]}]`
	lookUp := func() string { return outcome(a.lookUp("A", "db.data.svc.cluster.local.", "udp")) }
	policy("shop", `podSelector: {}`)
	s.await("an exposed Service under a default deny", "dropped", func() string { return outcome(a.ask("/whoami")) })
	policy("shop", door)
	s.await("an exposed Service whose port is allowed", a.name, func() string { return a.ask("/whoami") })
	s.await("DNS without egress", "dropped", lookUp)
	policy("shop", door+`, egress: [{to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}], ports: [{port: 53, protocol: UDP}]}]`)
	s.await("DNS that is allowed to kube-system", db, lookUp)
	expect("from a pod with no other egress", "dropped")
	a.Kubectl("delete", "networkpolicy", "--all", "--all-namespaces")
	expect("once the policies are gone", "db")
}
