package hosts

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
)

func object(t *testing.T, text string) (o *kube.Object) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &o); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestHostsAreFoundWhereverAKindNamesThem(t *testing.T) {
	for text, want := range map[string]string{
		`spec: {rules: [{host: b.test}, {}], tls: [{hosts: [a.test, b.test]}]}`:                      "a.test b.test",
		`spec: {hostnames: ["*.a.test", B.Test.]}`:                                                   "*.a.test b.test",
		`spec: {host: a.test, tls: {termination: edge}}`:                                             "a.test",
		`spec: {tls: {termination: edge}, rules: [{matches: []}], hostnames: [a.test]}`:              "a.test",
		`metadata: {annotations: {nginx.ingress.kubernetes.io/server-alias: "a.test, b.test"}}`:      "a.test b.test",
		`metadata: {annotations: {nginx.ingress.kubernetes.io/server-alias: "a.test,\n\tb.test\n"}}`: "a.test b.test",
		`spec: {defaultBackend: {}}`:                                                                 "",
	} {
		if got := strings.Join(Of(object(t, text)), " "); got != want {
			t.Errorf("%s has %q, want %q", text, got, want)
		}
	}
}

func TestHostsOverlapIfARequestCouldMatchBoth(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"a.test", "a.test"}: true, {"*.a.test", "www.a.test"}: true, {"*.a.test", "x.y.a.test"}: true, {"*.a.test", "*.b.a.test"}: true,
		{"a.test", "www.a.test"}: false, {"*.a.test", "a.test"}: false, {"*.a.test", "www.ba.test"}: false, {"*.a.test", "*.b.test"}: false, {"", "a.test"}: false,
	} {
		if overlap(pair[0], pair[1]) != want || overlap(pair[1], pair[0]) != want {
			t.Errorf("%q overlap: want %t", pair, want)
		}
	}
}

func TestNoWorkspaceOwnsAWholeTopLevelDomain(t *testing.T) {
	for host, want := range map[string]bool{"*": true, "*.com": true, "*.co.uk": true, "~^.+$": true, "shop.*": true, "*.shop.com": false, "shop": false} {
		if tooWide(host) != want {
			t.Errorf("%q is too wide: want %t", host, want)
		}
	}
}
