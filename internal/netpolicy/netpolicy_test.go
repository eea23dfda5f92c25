package netpolicy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestWithoutMatchesExactlyThePodsThatNoOtherDoes(t *testing.T) {
	random, keys, values := rand.New(rand.NewPCG(1, 1)), []string{"a", "b", "c"}, []string{"1", "2", "3"}
	draw := func() (s metav1.LabelSelector) {
		for range random.IntN(3) {
			operator := []metav1.LabelSelectorOperator{"In", "NotIn", "Exists", "DoesNotExist"}[random.IntN(4)]
			s = And(s, requiring(keys[random.IntN(3)], operator, map[bool][]string{true: values[random.IntN(2):2]}[operator == "In" || operator == "NotIn"]...))
		}
		return s
	}
	for range 300 {
		base, others := draw(), []metav1.LabelSelector{draw(), draw(), draw()}[:random.IntN(4)]
		left, whole := Without(base, others)
		for code := range 64 {
			pod := labels.Set{}
			for i, key := range keys {
				if v := code >> (2 * i) & 3; v < 3 {
					pod[key] = values[v]
				}
			}
			matches := func(s metav1.LabelSelector) bool { return Matches(&s, pod) }
			if got, want := slices.ContainsFunc(left, matches), matches(base) && !slices.ContainsFunc(others, matches); got != want || !whole {
				t.Fatalf("%v without %v is %v, which gives %t for %v", base, others, left, got, pod)
			}
		}
	}
}

func TestWithoutGrowsWithChartsAndStopsAtItsLimit(t *testing.T) {
	var charts, unrelated []metav1.LabelSelector
	for i := range 25 {
		charts = append(charts, metav1.LabelSelector{MatchLabels: labels.Set{"instance": fmt.Sprint(i), "name": fmt.Sprint(i), "component": "primary"}})
		unrelated = append(unrelated, metav1.LabelSelector{MatchLabels: labels.Set{fmt.Sprint("a", i): "1", fmt.Sprint("b", i): "1"}})
	}
	if left, whole := Without(metav1.LabelSelector{}, charts); !whole || len(left) > len(charts)+2 {
		t.Errorf("%d charts take %d selectors", len(charts), len(left))
	}
	if left, whole := Without(metav1.LabelSelector{}, unrelated); whole || len(left) != MaxSelectors {
		t.Errorf("got %d selectors, whole: %t", len(left), whole)
	}
}

var scope = Scope{
	Workspace: Workspace{TenantID: "mine", Namespaces: []Namespace{{Name: "default", Real: "kcp-default"}, {Name: "shop", Real: "kcp-shop", Labels: labels.Set{"team": "web"}}}},
	Admitted:  &Admitted{Namespaces: []metav1.LabelSelector{{}}, Blocks: []networkingv1.IPBlock{{CIDR: "0.0.0.0/0", Except: []string{"10.0.0.0/8"}}}},
	Resolvers: []Resolver{{Namespace: "syncer", Labels: labels.Set{"app": "dns"}, DNSPort: 5353, APIPort: 8443}},
}

func confine(t *testing.T, text string) networkingv1.NetworkPolicySpec {
	t.Helper()
	var given networkingv1.NetworkPolicySpec
	if err := yaml.UnmarshalStrict([]byte(text), &given); err != nil {
		t.Fatal(err)
	}
	spec, err := Confine(given, scope)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

// admitted names the callers that a rule lets in. Each has an address too, by which some network plugins match pods.
func admitted(rule networkingv1.NetworkPolicyIngressRule) (names []string) {
	for _, caller := range []struct{ name, tenant, address string }{
		{"kcp-default", "mine", "10.0.0.1"}, {"kcp-shop", "mine", "10.0.0.2"}, {"kcp-stranger", "other", "10.0.0.3"},
		{"default", "", "10.0.0.4"}, {"ingress", "", "10.0.0.5"}, {"", "", "192.0.2.1"},
	} {
		set, address := labels.Set{"kubernetes.io/metadata.name": caller.name}, netip.MustParseAddr(caller.address)
		if caller.tenant != "" {
			set[workload.LabelTenant] = caller.tenant
		}
		holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(address) }
		if len(rule.From) == 0 || slices.ContainsFunc(rule.From, func(p peer) bool {
			return caller.name != "" && Matches(p.NamespaceSelector, set) || p.IPBlock != nil && holds(p.IPBlock.CIDR) && !slices.ContainsFunc(p.IPBlock.Except, holds)
		}) {
			names = append(names, map[bool]string{true: "outside", false: caller.name}[caller.name == ""])
		}
	}
	return names
}

func TestRulesAdmitWhatTheyWouldInAClusterOfTheirOwn(t *testing.T) {
	for from, want := range map[string]string{
		``:                                "[kcp-default kcp-shop default ingress outside]",
		`{ipBlock: {cidr: 0.0.0.0/0}}`:    "[kcp-default kcp-shop default ingress outside]",
		`{namespaceSelector: {}}`:         "[kcp-default kcp-shop default ingress]",
		`{ipBlock: {cidr: 10.0.0.0/24}}`:  "[]",
		`{ipBlock: {cidr: 0.0.0.0/1}}`:    "[]",
		`{ipBlock: {cidr: 192.0.2.0/24}}`: "[outside]",
		`{ipBlock: {cidr: 0.0.0.0/0, except: [192.0.2.0/24]}}`:                                               "[]",
		`{namespaceSelector: {matchLabels: {team: web}}}`:                                                    "[kcp-shop]",
		`{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}}`:                         "[kcp-default]",
		`{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}`:                         "[ingress]",
		`{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kcp-stranger}}}`:                    "[]",
		`{namespaceSelector: {matchLabels: {kcp.io/tenant-id: other}}}`:                                      "[]",
		`{namespaceSelector: {matchExpressions: [{key: team, operator: DoesNotExist}]}}`:                     "[kcp-default default ingress]",
		`{namespaceSelector: {matchExpressions: [{key: kcp.io/tenant-id, operator: NotIn, values: [no1]}]}}`: "[kcp-default kcp-shop default ingress]",
	} {
		var got []string
		for _, rule := range confine(t, `{ingress: [{from: [`+from+`]}]}`).Ingress {
			got = append(got, admitted(rule)...)
		}
		if fmt.Sprint(got) != want {
			t.Errorf("from %s admits %v, want %s", from, got, want)
		}
	}
}

func TestRuleForTheClustersDNSAllowsTheResolver(t *testing.T) {
	const system = `namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}`
	for rule, want := range map[string]string{
		`ports: [{port: 53, protocol: UDP}]`: "[UDP 5353]",
		`to: [{` + system + `}]`:             "[UDP 5353 TCP 5353]",
		`to: [{namespaceSelector: {}, podSelector: {matchLabels: {k8s-app: kube-dns}}}], ports: [{port: dns-tcp}]`: "[TCP 5353]",
		`ports: [{port: 400, endPort: 500}]`:                          "[TCP 8443]",
		`to: [{` + system + `, podSelector: {matchLabels: {a: b}}}]`:  "[]",
		`to: [{podSelector: {}}], ports: [{port: 53, protocol: UDP}]`: "[]",
		`ports: [{port: 80}]`:                                         "[]",
	} {
		var got []string
		for _, rule := range confine(t, `{egress: [{`+rule+`}]}`).Egress {
			for _, port := range rule.Ports {
				if len(rule.To) == 1 && Matches(rule.To[0].PodSelector, scope.Resolvers[0].Labels) && rule.To[0].NamespaceSelector != nil {
					got = append(got, string(*port.Protocol), port.Port.String())
				}
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s allows %v, want %s", rule, got, want)
		}
	}
}

func TestPolicyThatLosesItsRulesStillDenies(t *testing.T) {
	spec := confine(t, `{egress: [{to: [{namespaceSelector: {matchLabels: {kcp.io/tenant-id: other}}}]}]}`)
	if len(spec.Egress) > 0 || fmt.Sprint(spec.PolicyTypes) != "[Ingress Egress]" {
		t.Errorf("got %+v", spec)
	}
}

func TestPoliciesFitUpToTheStatedLimits(t *testing.T) {
	var alike, unrelated []networkingv1.NetworkPolicySpec
	for i := range MaxPolicies + 1 {
		n := fmt.Sprint(i)
		alike = append(alike, networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"app": n}}})
		unrelated = append(unrelated, networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"a" + n: "x", "b" + n: "x"}}})
	}
	if !LastFits(alike[:MaxPolicies]) || LastFits(alike) || !LastFits(unrelated[:6]) || LastFits(unrelated[:7]) || !LastFits(append(unrelated[:7], alike[0])) {
		t.Error("the limits are not as stated")
	}
}
