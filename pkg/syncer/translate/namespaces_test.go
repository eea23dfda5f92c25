package translate

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestNamespacesInsideValuesStayInTheWorkspace(t *testing.T) {
	fields, err := ParseNamespaceFields([]string{" Widgets.example.com:spec.peers[*].namespace", "widgets.example.com:spec.secret/NAME", "widgets.example.com:spec.secret/NAME"})
	if err != nil {
		t.Fatal(err)
	}
	fields.Shared = []string{"infra"}
	translate := func(resource, source string) kube.Map {
		in := input(schema.ParseGroupResource(resource), object(t, source))
		in.NamespaceFields = fields
		return desired(t, in).object
	}
	requireEqual(t, child(translate("widgets.example.com", `{spec: {peers: [{namespace: shop}, {namespace: infra}, {}], secret: shop/key, namespace: other}}`), "spec"),
		`{peers: [{namespace: kcp-shop}, {namespace: infra}, {}], secret: kcp-shop/key, namespace: other}`)
	requireEqual(t, child(translate("ingresses.networking.k8s.io", `{metadata: {annotations: {nginx.ingress.kubernetes.io/auth-tls-secret: shop/roots,
  nginx.ingress.kubernetes.io/auth-secret: plain, nginx.ingress.kubernetes.io/auth-url: "http://auth.shop.svc.cluster.local:80/a"}}}`), "metadata", "annotations"),
		`{nginx.ingress.kubernetes.io/auth-tls-secret: kcp-shop/roots, nginx.ingress.kubernetes.io/auth-secret: plain,
  nginx.ingress.kubernetes.io/auth-url: "http://auth.kcp-shop.svc.cluster.local:80/a"}`)
	requireEqual(t, child(translate("httproutes."+gatewayGroup, `{spec: {parentRefs: [{name: g, namespace: infra}], rules: [{backendRefs: [{name: s, namespace: kube-system}]}]}}`), "spec"),
		`{parentRefs: [{name: g, namespace: infra}], rules: [{backendRefs: [{name: s, namespace: kcp-kube-system}]}]}`)
	tenant := input(kube.Pods, nil).Settings.Target.TenantID("ws")
	requireEqual(t, child(translate("gateways."+gatewayGroup, `{spec: {listeners: [{allowedRoutes: {namespaces: {from: All}}}]}}`), "spec"),
		`{listeners: [{allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {`+workload.LabelTenant+`: "`+tenant+`"}}}}}]}`)
}

func TestNamespaceFieldsThatCannotBeReadAreRefused(t *testing.T) {
	for _, text := range []string{"widgets.example.com", ":spec.a", "widgets.example.com:spec.[", "widgets.example.com:metadata.namespace"} {
		if _, err := ParseNamespaceFields([]string{text}); err == nil || !strings.Contains(err.Error(), "RESOURCE:FIELD") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestConfinementCannotBeLeftToTheCluster(t *testing.T) {
	for resource, field := range map[schema.GroupResource]string{
		kube.NetworkPolicies: "spec.ingress[*].from",
		kube.Pods:            "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[*].namespaceSelector.matchLabels",
		{Group: gatewayGroup, Resource: "gateways"}: "spec.listeners[*].allowedRoutes.namespaces.selector.matchLabels",
	} {
		if _, err := Copy(input(resource, object(t, `{metadata: {annotations: {`+workload.AnnotationIgnoreFields+`: "`+field+`"}}}`))); !errors.As(err, new(Refusal)) {
			t.Errorf("ignoring %s gives %v", field, err)
		}
	}
}

func TestRepeatedVariableKeepsItsMeaning(t *testing.T) {
	container := parse(t, `{env: [{name: A, value: one}, {name: B, value: $(A)}, {name: A, value: "$(A):two"}, {name: B, value: $(A)}]}`)
	foldEnv(container)
	requireEqual(t, container, `{env: [{name: A_SHADOWED_0, value: one}, {name: A, value: "$(A_SHADOWED_0):two"}, {name: B, value: $(A)}]}`)
}
