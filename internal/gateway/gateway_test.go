package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, file, text string) string {
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	command := NewCommand()
	command.SilenceErrors = true
	command.SetArgs([]string{"--kcp-server=http://kcp", "--peers=a:1, b", "--max-streams-per-workspace=0", "--front-proxy-ca-file=ca"})
	err := command.Execute()
	for _, want := range []string{"--kcp-server", "--tls-cert-file", `" b"`, "--max-streams", "--front-proxy-token-file"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error does not mention %s: %v", want, err)
		}
	}
}

func TestDamagedFileKeepsTheOldContents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, file := must(pki.NewAuthority()).PEM, must(pki.NewAuthority()).PEM, filepath.Join(t.TempDir(), "ca.crt")
		held := must(load("--flag", authorities, write(t, file, string(first))))
		for _, step := range []struct {
			text string
			want []byte
		}{{"", first}, {"half a fi", first}, {"\uFEFF" + strings.ReplaceAll(string(second), "\n", "\r\n"), second}} {
			write(t, file, step.text)
			if time.Sleep(reloadInterval); !held.get().Equal(must(authorities(step.want))) {
				t.Errorf("after %.12q it has other authorities", step.text)
			}
		}
	})
}

func TestOnlyTheFrontProxyMayNameAUser(t *testing.T) {
	trusted, dir := must(pki.NewAuthority()), t.TempDir()
	proxy := must(newFrontProxy(&options{
		frontProxyCAFile: write(t, filepath.Join(dir, "ca"), string(trusted.PEM)), frontProxyTokenFile: write(t, filepath.Join(dir, "token"), "ours\n"),
	}))
	named := http.Header{"X-Remote-User": {"alice"}, "X-Remote-Group": {"a", "b"}, "X-Remote-Extra-Scopes": {"c"}}
	for name, c := range map[string]struct {
		pair pki.Pair
		want http.Header
	}{
		"the front proxy": {must(trusted.Client("proxy")), http.Header{
			"Authorization": {"Bearer ours"}, "Impersonate-User": {"alice"}, "Impersonate-Group": {"a", "b"}, "Impersonate-Extra-Scopes": {"c"},
		}},
		"another authority's client": {must(must(pki.NewAuthority()).Client("proxy")), named},
		"a server":                   {must(trusted.Server()), named},
	} {
		r := httptest.NewRequest(http.MethodGet, "https://gateway/", nil)
		r.Header, r.TLS.PeerCertificates = named.Clone(), []*x509.Certificate{must(tls.X509KeyPair(c.pair.Certificate, c.pair.Key)).Leaf}
		if err := proxy.identify(r); err != nil || !cmp.Equal(r.Header, c.want) {
			t.Errorf("%s gets %v and %v", name, r.Header, err)
		}
	}
}

func TestOnlyWellFormedMarkersNameATarget(t *testing.T) {
	west := workload.Identity{Cluster: "location", Name: "west"}
	got := whereaboutsOf([]metav1.PartialObjectMetadata{{ObjectMeta: metav1.ObjectMeta{
		Labels:     map[string]string{workload.LabelMirror: "mirror", workload.LabelStatePrefix + "state": "Sync"},
		Finalizers: []string{workload.FinalizerPrefix + "held", workload.FinalizerPrefix + "../x", workload.FinalizerPrefix + "mirror"},
		Annotations: map[string]string{
			workload.AnnotationCluster: "tenant", workload.AnnotationPlacementPrefix + "broken": "{",
			west.PlacementAnnotation(): workload.Placement{Target: &workload.Grant{Name: west.Name}}.String(),
		},
	}}})
	if want := []string{"mirror", "held", "state", west.Key()}; got.cluster != "tenant" || !cmp.Equal(got.targets, want) {
		t.Errorf("got %+v", got)
	}
}

func TestRelayedEventShowsOnce(t *testing.T) {
	event := func(name, version, reason string) corev1.Event {
		return corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}, Reason: reason}
	}
	got := mergeEvents([]corev1.Event{event("b", "1", "own"), event("c", "2", "old")}, []corev1.Event{event("c", "900", "new"), event("a", "901", "new")}, "3")
	if diff := cmp.Diff([]corev1.Event{event("a", "3", "new"), event("b", "1", "own"), event("c", "3", "new")}, got); diff != "" {
		t.Error(diff)
	}
}

func TestMetricsAreAddedToDiscoveryOnce(t *testing.T) {
	for document, want := range map[string]int{`{"kind":"APIGroupList","groups":[]}`: 1, `{"kind":"APIGroupDiscoveryList","items":[]}`: 1, "k8s\x00": 0} {
		if twice := string(must(withMetricsGroup(must(withMetricsGroup([]byte(document)))))); strings.Count(twice, `"name":"metrics.k8s.io"`) != want {
			t.Errorf("%q became %s", document, twice)
		}
	}
}

// A mounted workspace is answered by its tenant's own server.
func TestClusterThatAnAnswerNamesIsCheckedToo(t *testing.T) {
	kcp := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			fmt.Fprintf(w, `{"status":{"allowed":%t}}`, strings.HasPrefix(r.URL.Path, "/clusters/root:mounted/"))
		} else {
			fmt.Fprintf(w, `{"metadata":{"annotations":{%q:"victim"},"labels":{%q:"key"}}}`, workload.AnnotationCluster, workload.LabelMirror)
		}
	}))
	defer kcp.Close()
	c := caller{identity: http.Header{"Authorization": {"Bearer x"}}, kcp: kube.Client{URL: kcp.URL, Transport: kcp.Client().Transport}}
	r := httptest.NewRequest(http.MethodPost, "/clusters/root:mounted/api/v1/namespaces/shop/pods/web/exec", nil)
	if _, err := c.locate(r, must(route.Parse(r.URL.Path))); !apierrors.IsForbidden(err) {
		t.Errorf("got %v", err)
	}
}
