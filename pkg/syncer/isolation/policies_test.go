package isolation

import (
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
)

func objectOf(t *testing.T, annotations, spec string) []*kube.Object {
	object := &kube.Object{}
	if err := yaml.Unmarshal([]byte(`{apiVersion: v1, kind: Any, metadata: {name: web, annotations: {`+annotations+`}}, spec: {`+spec+`}}`), object); err != nil {
		t.Fatal(err)
	}
	return []*kube.Object{object}
}

// exposure returns the ingress rules of a Service's policies, as one line.
func exposure(t *testing.T, n network) (rules string) {
	settings, _ := DefaultOptions().Parse()
	n.ports = func() []corev1.ContainerPort { return []corev1.ContainerPort{{Name: "web", ContainerPort: 8080}} }
	policies := settings.extraPolicies(n)
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		if text, err := yaml.Marshal(policies[name]["ingress"]); err != nil {
			t.Fatal(err)
		} else if strings.HasPrefix(name, "kcp-exposed-web") {
			rules += strings.Join(strings.Fields(strings.ReplaceAll(string(text), "- ", "")), " ")
		}
	}
	return rules
}

const (
	port = `ports: [{port: 80, protocol: UDP, targetPort: web}]`
	open = `ports: port: web protocol: UDP`
)

func TestOnlyTheTargetPortsOfAnExposedServiceAreOpened(t *testing.T) {
	for spec, want := range map[string]string{
		`type: NodePort, selector: {a: b}, ` + port:                                                 open,
		`type: LoadBalancer, selector: {a: b}, ` + port:                                             open,
		`type: ClusterIP, externalIPs: [192.0.2.1], selector: {a: b}, ` + port:                      open,
		`type: LoadBalancer, loadBalancerSourceRanges: [" 10.1.0.0/16"], selector: {a: b}, ` + port: `from: ipBlock: cidr: 10.1.0.0/16 ` + open,
		`type: ClusterIP, selector: {a: b}, ` + port:                                                "",
		`type: NodePort, ` + port:                                                                   "",
		`type: NodePort, selector: {a: b}`:                                                          "",
	} {
		if got := exposure(t, network{services: objectOf(t, "", spec)}); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestExposedServiceIsNoMoreOpenThanItsTenantsPolicy(t *testing.T) {
	services := objectOf(t, "", `type: LoadBalancer, loadBalancerSourceRanges: [10.0.0.0/8], selector: {a: b}, `+port)
	for outside, want := range map[string]string{
		``:     "",
		`[{}]`: `from: ipBlock: cidr: 10.0.0.0/8 ` + open,
		`[{"ports":[{"protocol":"UDP","port":8080}],"from":[{"cidr":"10.1.0.0/16"}]}]`: `from: ipBlock: cidr: 10.1.0.0/16 ` + open,
		`[{"ports":[{"protocol":"UDP","port":9090}]}]`:                                 "",
		`[{"from":[{"cidr":"192.0.2.0/24"}]}]`:                                         "",
	} {
		guards := objectOf(t, `workload.kcp.io/from-outside: '`+outside+`'`, `podSelector: {}`)
		if got := exposure(t, network{services: services, guards: guards}); got != want {
			t.Errorf("%s: got %s, want %s", outside, got, want)
		}
	}
}
