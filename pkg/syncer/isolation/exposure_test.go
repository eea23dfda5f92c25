package isolation

import (
	"encoding/json"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
)

func TestOnlyTheTargetPortsOfAnExposedServiceAreOpened(t *testing.T) {
	const port = `ports: [{port: 80, protocol: UDP, targetPort: web}]`
	const open = `{"ingress":[{"ports":[{"port":"web","protocol":"UDP"}]}],"podSelector":{"matchLabels":{"a":"b"}},"policyTypes":["Ingress"]}`
	for spec, want := range map[string]string{
		`type: NodePort, selector: {a: b}, ` + port:                                                 open,
		`type: LoadBalancer, selector: {a: b}, ` + port:                                             open,
		`type: ClusterIP, externalIPs: [192.0.2.1], selector: {a: b}, ` + port:                      open,
		`type: LoadBalancer, loadBalancerSourceRanges: [" 10.1.0.0/16"], selector: {a: b}, ` + port: strings.Replace(open, `{"ports"`, `{"from":[{"ipBlock":{"cidr":"10.1.0.0/16"}}],"ports"`, 1),
		`type: ClusterIP, selector: {a: b}, ` + port:                                                "null",
		`type: NodePort, ` + port:                                                                   "null",
		`type: NodePort, selector: {a: b}`:                                                          "null",
	} {
		service := &kube.Object{}
		if err := yaml.Unmarshal([]byte(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {`+spec+`}}`), service); err != nil {
			t.Fatal(err)
		}
		if got, _ := json.Marshal(exposureSpec(service)); string(got) != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}
