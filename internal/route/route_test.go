package route

import (
	"errors"
	"flag"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// TestMain fixes the seed, so that every run tries the same cases.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func TestPathsAreOursOthersOrRefused(t *testing.T) {
	const ours, other, refused, shop = "ours", "other", "refused", "/clusters/root:a/api/v1/namespaces/shop/"
	for path, want := range map[string]string{
		shop + "pods/web/log": ours, shop + "pods/web.0/exec": ours, shop + "events": ours, "/clusters/a/api/v1/events": ours,
		shop + "services/https:web:http/proxy/a%2Fb/": ours, shop + "pods/web:80/proxy": ours,
		"/clusters/a/apis/metrics.k8s.io/v1beta1/pods": ours, "/clusters/a/apis/metrics.k8s.io/v1beta1/namespaces/shop/pods/web": ours,

		shop + "pods/web": other, shop + "pods/web/status": other, shop + "pods/web/log/x": other, shop + "events/one": other, shop + "services/web/log": other,
		"/clusters/*/api/v1/events": other, "/clusters/a/api/v1/pods/web/log": other, "/api/v1/events": other, "/clusters/a/api/v1x/events": other,
		"/clusters/a/api/v1/namespaces/events": other, "/clusters/a%2Fb/api/v1/events": other, "/clusters/a/apis/metrics.k8s.io/v1beta1": other,

		shop + "pods/../log": refused, shop + "pods//log": refused, shop + "pods/a%2Fb/log": refused, shop + "pods/web:80/log": refused,
		shop + "pods/web/proxy/..": refused, shop + "pods/web/proxy/%2e%2E%2fx": refused, shop + "pods/ftp:web:1/proxy": refused,
		shop + "pods/web:a%2Fb/proxy": refused, "/clusters/a/api/v1/namespaces//events": refused,
	} {
		asked, err := Parse(path)
		got := refused
		if errors.Is(err, ErrOther) {
			got = other
		} else if err == nil && asked.Path() == path {
			got = ours
		}
		if got != want {
			t.Errorf("%s is %s (%+v, %v), want %s", path, got, asked, err, want)
		}
	}
}

// However a server unescapes and cleans what we pass on, it stays below the object that RBAC was asked about.
func TestNoPathLeavesItsObject(t *testing.T) {
	tricks := []string{"..", ".", "", "%2e%2e", "%2F", "..%2F..", "%252e%252e", "web", "web:80", "a?b", "a#b", "%", "%00", "proxy", "log", "pods"}
	rapid.Check(t, func(t *rapid.T) {
		segments := strings.Split("/clusters/a/api/v1/namespaces/shop/pods/web/proxy/x/y/z", "/")
		for range rapid.IntRange(0, 3).Draw(t, "edits") {
			segments[rapid.IntRange(1, len(segments)-1).Draw(t, "at")] = rapid.SampledFrom(tricks).Draw(t, "trick")
		}
		asked, err := Parse(strings.Join(segments, "/"))
		if err != nil {
			return
		}
		object := path.Join("/clusters", asked.Workspace, "api/v1/namespaces", asked.Namespace, "pods", asked.Name, asked.Subresource)
		if plain, _ := url.PathUnescape(asked.Path()); !strings.HasPrefix(path.Clean(plain)+"/", object+"/") || strings.Count(object, "/") != 9 {
			t.Fatalf("%+v leads to %s", asked, plain)
		}
	})
}

func TestRightsAreThoseOfKubernetes(t *testing.T) {
	for request, want := range map[string]string{
		"GET pods/web/log": "get", "POST pods/web/log": "", "GET pods/web/exec": "create", "POST pods/web/attach": "create", "GET pods/web/portforward": "create",
		"DELETE pods/web/proxy/x": "delete", "CONNECT pods/web/proxy": "", "PATCH pods/web/ephemeralcontainers": "patch",
		"GET events": "list", "GET events?watch=1": "watch", "GET events?watch=False": "list", "DELETE events": "",
	} {
		method, rest, _ := strings.Cut(request, " ")
		address, _ := url.Parse("/clusters/a/api/v1/namespaces/shop/" + rest)
		asked, _ := Parse(address.Path)
		if right, err := asked.Right(method, address.Query()); right.Verb != want || (err != nil) != (want == "") {
			t.Errorf("%s needs %q (%v), want %q", request, right.Verb, err, want)
		}
	}
}

func TestNoIdentityStaysOnARequest(t *testing.T) {
	header := http.Header{
		"Impersonate-Group": {"a", "b"}, "X-Remote-User": {"admin"}, "Proxy-Authorization": {"Basic x"}, "Accept": {"*/*"},
		protocolHeader: {"v5.channel.k8s.io, " + tokenProtocol + "c2VjcmV0", "v4.channel.k8s.io"},
	}
	identity := TakeIdentity(header)
	if diff := cmp.Diff([]http.Header{
		{"Accept": {"*/*"}, protocolHeader: {"v5.channel.k8s.io, v4.channel.k8s.io"}}, {"Authorization": {"Bearer secret"}, "Impersonate-Group": {"a", "b"}},
	}, []http.Header{header, identity}); diff != "" {
		t.Error(diff)
	}
}
