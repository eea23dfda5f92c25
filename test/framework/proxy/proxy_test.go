package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	podPath     = "/api/v1/namespaces/shop/pods/web"
	targetsPath = "/clusters/abc/apis/workload.kcp.io/v1alpha1/synctargets"
)

// fixture is a proxy before a backend that echoes bodies and streams what is sent to events.
type fixture struct {
	*Proxy
	t        *testing.T
	config   Config
	client   *http.Client
	events   chan string
	received atomic.Int32
	lastBody atomic.Pointer[string]
}

func newFixture(t *testing.T, http1 bool) *fixture {
	f := &fixture{t: t, events: make(chan string)}
	backend := httptest.NewTLSServer(http.HandlerFunc(f.serveBackend))
	t.Cleanup(backend.Close)
	f.config = Config{Backend: backend.URL, HTTP1: http1, BackendCA: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: backend.Certificate().Raw})}
	var err error
	if f.Proxy, err = Start(f.config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	f.client = f.newClient()
	return f
}

func (f *fixture) newClient() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(f.CA())
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
}

func (f *fixture) serveBackend(w http.ResponseWriter, r *http.Request) {
	f.received.Add(1)
	body, _ := io.ReadAll(r.Body)
	f.lastBody.Store(new(string(body)))
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
	for r.URL.Query().Has("watch") {
		_ = http.NewResponseController(w).Flush()
		select {
		case event := <-f.events:
			fmt.Fprintln(w, event)
		case <-r.Context().Done():
			return
		}
	}
}

type answer struct {
	code             int
	body, retryAfter string
}

func (f *fixture) try(ctx context.Context, path, body string) (answer, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPatch, f.URL()+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer sesame")
	response, err := f.client.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, string(data), response.Header.Get("Retry-After")}, err
}

func (f *fixture) patch(path, body string) answer {
	f.t.Helper()
	got, err := f.try(f.t.Context(), path, body)
	if err != nil {
		f.t.Fatal(err)
	}
	return got
}

// watch returns the lines of a watch. The channel closes when the stream ends.
func (f *fixture) watch(path string) <-chan string {
	response, err := f.client.Get(f.URL() + path + "?watch=true")
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { response.Body.Close() })
	lines := make(chan string, 10)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(response.Body); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	return lines
}

func (f *fixture) expect(lines <-chan string, want string) {
	f.t.Helper()
	select {
	case got := <-lines:
		if !strings.Contains(got, want) {
			f.t.Fatalf("got event %q, want %q", got, want)
		}
	case <-time.After(30 * time.Second):
		f.t.Fatalf("no event %q", want)
	}
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("never: %s", what)
		}
	}
}

func onBothProtocols(t *testing.T, test func(*testing.T, *fixture)) {
	t.Run("HTTP2", func(t *testing.T) { test(t, newFixture(t, false)) })
	t.Run("HTTP1", func(t *testing.T) { test(t, newFixture(t, true)) })
}

func TestParsesRequests(t *testing.T) {
	for line, want := range map[string]Match{
		"GET /api":                          {Verb: "get", Discovery: true, Version: None},
		"GET /clusters/root:a/apis/apps/v1": {Cluster: "root:a", Group: "apps", Version: "v1", Discovery: true},
		"GET /openapi/v3/apis/apps/v1":      {OpenAPI: true, Resource: None},
		"PUT /api/v1/namespaces/a/status":   {Verb: "update", Resource: "namespaces", Name: "a", Subresource: "status", Namespace: None},
		"DELETE /api/v1/namespaces/a/pods":  {Verb: "deletecollection", Group: None, Namespace: "a", Writes: true},
		"GET /apis/x.io/v1/clusters/c":      {Verb: "get", Cluster: None, Resource: "clusters", Name: "c"},
		"GET /services/apiexport/r/kubernetes/clusters/*/api/v1/pods:hash?watch=true": {Verb: "watch", Virtual: true, Cluster: "*", Resource: "pods"},
		"PATCH /services/syncer/r/west/uid/clusters/t/apis/apps/v1/namespaces/n/deployments/d/status": {
			Verb: "patch", Cluster: "t", Namespace: "n", Resource: "deployments", Name: "d", Subresource: "status",
		},
	} {
		method, target, _ := strings.Cut(line, " ")
		got := parseRequest(httptest.NewRequest(method, target, nil), nil)
		if !want.matches(got) || got.Discovery != want.Discovery {
			t.Errorf("%s does not match %+v", line, want)
		}
	}
}

func TestRecordsWithoutShowingTheToken(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, f *fixture) {
		f.patch(podPath, "hello")
		got := f.Requests(Match{Name: "web", Status: 200, Token: "sesame"})
		if len(got) != 1 || string(got[0].Body) != "hello" || (got[0].Protocol == "HTTP/1.1") != f.config.HTTP1 {
			t.Fatalf("recorded %v", got)
		}
		if text := fmt.Sprintf("%v %+v %#v", got, got, got); strings.Contains(text, "sesame") {
			t.Error("the token is printed")
		}
		if later := f.Requests(Match{Since: time.Now()}); len(later) != 0 {
			t.Errorf("recorded since now: %v", later)
		}
	})
}

func TestRuleSkipsCountsAndIsRemoved(t *testing.T) {
	f := newFixture(t, false)
	counted := f.Add(Rule{Match: Match{Resource: "pods"}, Action: Status(503), Skip: 1, Times: 2})
	f.Add(Rule{Match: Match{Resource: "secrets"}, Action: Status(500)})
	f.Add(Rule{Action: Status(401)}).Remove()
	for i, want := range []int{200, 503, 503, 200} {
		if got := f.patch(podPath, "").code; got != want {
			t.Errorf("request %d got %d, want %d", i, got, want)
		}
	}
	if counted.Hits() != 2 || f.received.Load() != 2 {
		t.Errorf("%d hits and %d forwarded, want 2 and 2", counted.Hits(), f.received.Load())
	}
}

func TestAnswers(t *testing.T) {
	f := newFixture(t, false)
	for _, test := range []struct {
		action Action
		want   answer
	}{
		{PlainNotFound(), answer{404, "404 page not found", ""}},
		{RouteNotFound(), answer{404, "could not find the requested resource", ""}},
		{ObjectNotFound(), answer{404, `"name":"web"`, ""}},
		{TooManyRequests(7), answer{429, "TooManyRequests", "7"}},
		{Respond(200, `{"items":[]}`), answer{200, `{"items":[]}`, ""}},
		{Rewrite(func(_ Request, b []byte) []byte { return bytes.Repeat(b, 2) }), answer{200, "echoecho", ""}},
	} {
		f.Add(Rule{Action: test.action, Times: 1})
		got := f.patch(podPath, "echo")
		if got.code != test.want.code || !strings.Contains(got.body, test.want.body) || got.retryAfter != test.want.retryAfter {
			t.Errorf("got %+v, want %+v", got, test.want)
		}
	}
}

func TestDelayWaits(t *testing.T) {
	f := newFixture(t, false)
	f.Add(Rule{Action: Delay(100 * time.Millisecond)})
	start := time.Now()
	if f.patch(podPath, ""); time.Since(start) < 100*time.Millisecond {
		t.Error("the answer came at once")
	}
}

func TestDroppedReplyStillTakesEffect(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, f *fixture) {
		f.Add(Rule{Action: DropReply()})
		if got, err := f.try(t.Context(), podPath, "x"); err == nil || f.received.Load() != 1 {
			t.Errorf("got %+v, %v, with %d forwarded", got, err, f.received.Load())
		}
	})
}

func TestHooksRunAroundForwarding(t *testing.T) {
	f := newFixture(t, false)
	seen := make(chan int32, 3)
	answered := make(chan struct{})
	note := func(Request) { seen <- f.received.Load() }
	f.Add(Rule{Action: Before(note)})
	f.Add(Rule{Action: After(note)})
	f.Add(Rule{Action: AfterReply(func(r Request) { <-answered; note(r) })})
	response, err := f.client.Get(f.URL() + podPath)
	close(answered)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got := [3]int32{<-seen, <-seen, <-seen}; got != [3]int32{0, 1, 1} {
		t.Errorf("the hooks saw %v requests forwarded", got)
	}
}

func TestWatchEventsAreHeldInjectedDiscardedAndCut(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, f *fixture) {
		pods := Match{Resource: "pods"}
		lines := f.watch("/api/v1/pods")
		f.events <- "first"
		f.expect(lines, "first")

		hold := f.HoldWatches(pods)
		f.events <- "lost"
		f.await("one event is held", func() bool { return hold.Held() == 1 })
		hold.Discard()
		f.events <- "late"
		f.await("another is held", func() bool { return hold.Held() == 1 })
		if n, err := f.Inject(pods, watch.Deleted, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "ghost"}}); n != 1 || err != nil {
			t.Fatalf("injected into %d watches: %v", n, err)
		}
		f.expect(lines, `{"type":"DELETED","object":{"metadata":{"name":"ghost"`)
		hold.Release()
		f.expect(lines, "late")

		if f.CutWatches(Match{Resource: "secrets"}) != 0 || f.CutWatches(pods) != 1 {
			t.Fatal("the wrong watches were cut")
		}
		if line, open := <-lines; open {
			t.Errorf("got %q after the cut", line)
		}
		f.await("no watch is open", func() bool { return len(f.OpenWatches(pods)) == 0 })
	})
}

func TestAdvertisedURLsLeadToAProxy(t *testing.T) {
	f := newFixture(t, false)
	shown := f.URL() + "/services/x"
	if got := f.patch(targetsPath+"/west", shown).body; got != shown || *f.lastBody.Load() != f.config.Backend+"/services/x" {
		t.Errorf("the backend got %q and the client %q", *f.lastBody.Load(), got)
	}
	if got := f.patch(podPath, f.config.Backend+"/x").body; got != f.config.Backend+"/x" {
		t.Errorf("a pod was rewritten to %q", got)
	}
	second, err := Start(f.config)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	f.Advertise(second)
	lines := f.watch(targetsPath)
	f.events <- f.config.Backend + "/services/x"
	f.expect(lines, second.URL()+"/services/x")
}

func TestRefusesAndAcceptsAgain(t *testing.T) {
	f := newFixture(t, false)
	lines := f.watch("/api/v1/pods")
	f.Refuse()
	if _, open := <-lines; open {
		t.Error("the watch survived")
	}
	f.client = f.newClient()
	if _, err := f.try(t.Context(), podPath, ""); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a refused connection", err)
	}
	if err := f.Accept(); err != nil {
		t.Fatal(err)
	}
	f.patch(podPath, "")
}

func TestHalfOpenSilencesOnlyOldConnections(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, f *fixture) {
		lines := f.watch("/api/v1/pods")
		f.HalfOpen()
		f.events <- "swallowed"
		f.client = f.newClient()
		f.patch(podPath, "")
		select {
		case line, open := <-lines:
			t.Errorf("the old connection gave %q (open: %t)", line, open)
		case <-time.After(200 * time.Millisecond):
		}
	})
}
