package resourcemapper

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	appsV1       = "/clusters/a/apis/apps/v1"
	withStatus   = `{"resources":[{"name":"deployments","kind":"Deployment","namespaced":true},{"name":"deployments/status"}]}`
	bareResource = `{"resources":[{"name":"deployments","kind":"Deployment","namespaced":true}]}`
	unavailable  = "503"
)

// discovery is a transport that serves documents by path, after a moment.
type discovery struct {
	mu        sync.Mutex
	documents map[string]string
	requests  int
}

func (d *discovery) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(time.Millisecond)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requests++
	body, code := d.documents[req.URL.Path], http.StatusOK
	if special, ok := map[string]int{"": http.StatusNotFound, unavailable: http.StatusServiceUnavailable}[body]; ok {
		code = special
	}
	return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func withMapper(t *testing.T, test func(*testing.T, *Mapper, *discovery)) {
	synctest.Test(t, func(t *testing.T) {
		d := &discovery{documents: map[string]string{appsV1: withStatus}}
		test(t, New(Upstream, kube.Client{URL: "https://kcp", Transport: d}), d)
	})
}

func TestConcurrentLookupsShareOneRequest(t *testing.T) {
	withMapper(t, func(t *testing.T, m *Mapper, d *discovery) {
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				if mapping, err := m.Resolve(t.Context(), "a", kube.Deployments, "v1"); err != nil || !mapping.HasStatus || !mapping.Namespaced {
					t.Errorf("got %+v, %v", mapping, err)
				}
			})
		}
		wg.Wait()
		time.Sleep(time.Hour)
		if _, err := m.Resolve(t.Context(), "a", kube.Deployments, "v1"); err != nil || d.requests != 1 {
			t.Errorf("sent %d requests: %v", d.requests, err)
		}
	})
}

func TestInvalidationFindsANewVersionWithoutStatus(t *testing.T) {
	withMapper(t, func(t *testing.T, m *Mapper, d *discovery) {
		_, _ = m.Resolve(t.Context(), "a", kube.Deployments, "v1")
		d.documents = map[string]string{"/clusters/a/apis/apps": `{"preferredVersion":{"version":"v2"}}`, "/clusters/a/apis/apps/v2": bareResource}
		for range 100 {
			m.Invalidate("a", "apps")
			_, _ = m.Resolve(t.Context(), "a", kube.Deployments, "v1")
		}
		if d.requests != 1 {
			t.Errorf("invalidations within a second cost %d requests", d.requests-1)
		}
		time.Sleep(minRefresh)
		if mapping, err := m.Resolve(t.Context(), "a", kube.Deployments, "v1"); err != nil || mapping.Resource.Version != "v2" || mapping.HasStatus {
			t.Errorf("got %+v, %v", mapping, err)
		}
	})
}

func TestFailingDiscoveryIsNeverTakenForNotServed(t *testing.T) {
	withMapper(t, func(t *testing.T, m *Mapper, d *discovery) {
		d.documents[appsV1], d.documents["/clusters/b/apis/apps/v1"] = unavailable, withStatus
		if _, err := m.Resolve(t.Context(), "a", kube.Deployments, "v1"); retry.Classify(err) != retry.Failing {
			t.Errorf("got %v", err)
		}
		if _, err := m.Resolve(t.Context(), "b", kube.Deployments, "v1"); err != nil {
			t.Errorf("another workspace got %v", err)
		}
		d.documents[appsV1] = withStatus
		time.Sleep(minRefresh)
		if _, err := m.Resolve(t.Context(), "a", kube.Deployments, "v1"); err != nil {
			t.Errorf("after it healed, got %v", err)
		}
	})
}

func TestNotServedIsRememberedOnlyBriefly(t *testing.T) {
	withMapper(t, func(t *testing.T, m *Mapper, d *discovery) {
		for range 10 {
			if _, err := m.Resolve(t.Context(), "b", kube.Deployments, "v1"); !errors.Is(err, retry.ErrNotServed) || d.requests != 2 {
				t.Fatalf("got %v after %d requests", err, d.requests)
			}
		}
		d.documents["/clusters/b/apis/apps/v1"] = withStatus
		time.Sleep(minRefresh)
		if _, err := m.Resolve(t.Context(), "b", kube.Deployments, "v1"); err != nil {
			t.Error(err)
		}
	})
}

func TestForgottenWorkspaceHoldsNoMemory(t *testing.T) {
	withMapper(t, func(t *testing.T, m *Mapper, _ *discovery) {
		_, _ = m.Resolve(t.Context(), "a", kube.Jobs, "v1")
		m.doubt("a")
		m.Forget("a")
		if m.documents.Len() != 0 || len(m.byCluster)+len(m.doubted) != 0 {
			t.Errorf("%d documents of %d workspaces remain", m.documents.Len(), len(m.byCluster))
		}
	})
}

func TestAWorkspaceIsAskedForItsOwnDiscoveryOnlyAfterAMissingRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &discovery{documents: map[string]string{"/clusters/*/apis/apps/v1": withStatus, appsV1: bareResource}}
		router := NewVirtualRouter(kube.Client{URL: "https://kcp", Transport: d}, health.NewBoard(logr.Discard()))
		defer router.Gates.Stop()
		hasStatus := func(cluster string, answer error) (has bool) {
			_ = router.Do(t.Context(), Request{Key: kube.Key{Resource: kube.Deployments, Cluster: cluster}, Version: "v1"},
				func(_ kube.Ref, mapping Mapping) error {
					has = mapping.HasStatus
					return answer
				})
			return has
		}
		if !hasStatus("b", nil) || !hasStatus("a", retry.ErrNotServed) || d.requests != 1 {
			t.Errorf("two workspaces did not go by one document, in %d requests", d.requests)
		}
		time.Sleep(time.Minute)
		if hasStatus("a", nil) || !hasStatus("b", nil) || d.requests != 2 {
			t.Errorf("the one that lacked a route was not alone in being asked, in %d requests", d.requests)
		}
	})
}

func TestAWorkspaceIsAskedBeforeAStatusGoesToTheMainResource(t *testing.T) {
	d := &discovery{documents: map[string]string{"/clusters/*/apis/apps/v1": bareResource, appsV1: withStatus}}
	router := NewVirtualRouter(kube.Client{URL: "https://kcp", Transport: d}, health.NewBoard(logr.Discard()))
	mapping, err := router.resolve(t.Context(), "a", Request{Key: kube.Key{Resource: kube.Deployments}, Version: "v1", WritesStatus: true})
	if err != nil || !mapping.HasStatus {
		t.Errorf("got %+v, %v", mapping, err)
	}
}

func TestANewWorkspacesRefusalIsShownOnlyIfItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board := health.NewBoard(logr.Discard())
		router := NewVirtualRouter(kube.Client{URL: "https://kcp"}, board)
		defer router.Gates.Stop()
		shownAfter := func(wait time.Duration, answer error) bool {
			time.Sleep(wait)
			_ = router.DoAt(t.Context(), "update", kube.Ref{Cluster: "a", Resource: kube.Namespaces.WithVersion("v1")}, func() error { return answer })
			return len(board.Issues()) > 0
		}
		denied := apierrors.NewForbidden(kube.Namespaces, "default", errors.New(`User "syncer" cannot patch it`))
		if shownAfter(0, denied) || shownAfter(2*time.Second, denied) {
			t.Error("it was shown at once")
		}
		if !shownAfter(bindingLag, denied) || shownAfter(10*time.Second, nil) {
			t.Error("it was not shown while it lasted, and no longer")
		}
	})
}
