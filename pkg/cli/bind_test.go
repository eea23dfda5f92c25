package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// creation is what an emptyKCP was asked to create.
type creation struct {
	Path       string `json:"-"`
	APIVersion string
	Spec       struct{ PermissionClaims []json.RawMessage }
}

// emptyKCP serves a workspace that has no objects, and these versions of apis.kcp.io.
func emptyKCP(t *testing.T, versions ...string) (url string, created <-chan creation) {
	creations := make(chan creation, 1)
	var served []string
	for _, version := range versions {
		served = append(served, fmt.Sprintf(`{"groupVersion":"apis.kcp.io/%s","version":%[1]q}`, version))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodPost:
			body, _ := io.ReadAll(r.Body)
			c := creation{Path: r.URL.Path}
			if err := json.Unmarshal(body, &c); err != nil {
				t.Error(err)
			}
			creations <- c
			_, _ = w.Write(body)
		case strings.HasSuffix(r.URL.Path, "/apis"):
			fmt.Fprintf(w, `{"groups":[{"name":"apis.kcp.io","versions":[%s]}]}`, strings.Join(served, ","))
		case strings.HasSuffix(r.URL.Path, "/version"):
			fmt.Fprint(w, `{"gitVersion":"v1.34.1+kcp-v0.32.0"}`)
		case strings.HasSuffix(r.URL.Path, "/apibindings"):
			fmt.Fprint(w, `{"apiVersion":"v1","kind":"List","items":[]}`)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/clusters/root:a", creations
}

func requireClaims(t *testing.T, c creation, version, first string) {
	t.Helper()
	if c.APIVersion != "apis.kcp.io/"+version || !strings.Contains(c.Path, c.APIVersion) {
		t.Errorf("created a %s object at %s, want %s", c.APIVersion, c.Path, version)
	}
	if claims := c.Spec.PermissionClaims; len(claims) != 4 || string(claims[0]) != first {
		t.Errorf("the claims are %s, want four like %s", claims, first)
	}
}

func TestClaimsFollowTheServedVersion(t *testing.T) {
	for _, test := range []struct {
		served                   []string
		version, export, binding string
	}{
		{[]string{"v1alpha2", "v1alpha1"}, "v1alpha1", `{"all":true,"resource":"namespaces"}`, `{"all":true,"resource":"namespaces","state":"Accepted"}`},
		{[]string{"v1alpha2"}, "v1alpha2", `{"resource":"namespaces","verbs":["*"]}`,
			`{"resource":"namespaces","selector":{"matchAll":true},"state":"Accepted","verbs":["*"]}`},
	} {
		url, created := emptyKCP(t, test.served...)
		kubeconfig := writeFile(t, filepath.Join(t.TempDir(), "empty"), "")
		if err := execute("bind", "root:locations", "--timeout=0", "--kubeconfig="+kubeconfig, "--server="+url); err != nil {
			t.Fatal(err)
		}
		requireClaims(t, <-created, test.version, test.binding)

		w, err := newWorkspace(&rest.Config{Host: url}, console{})
		if err == nil {
			err = w.discover(t.Context())
		}
		if err == nil {
			err = w.ensureExport(t.Context(), w.exportClaims(false))
		}
		if err != nil {
			t.Fatal(err)
		}
		requireClaims(t, <-created, test.version, test.export)
	}
}

func TestEventsAreAcceptedOnRequest(t *testing.T) {
	url, created := emptyKCP(t, "v1alpha1")
	kubeconfig := writeFile(t, filepath.Join(t.TempDir(), "empty"), "")
	if err := execute("bind", "root:locations", "--events", "--timeout=0", "--kubeconfig="+kubeconfig, "--server="+url); err != nil {
		t.Fatal(err)
	}
	if claims := (<-created).Spec.PermissionClaims; len(claims) != 5 || string(claims[4]) != `{"all":true,"resource":"events","state":"Accepted"}` {
		t.Errorf("the claims are %s", claims)
	}
}

func TestGenerationIsToldByDiscovery(t *testing.T) {
	if f, err := flavourOf([]string{"apis.kcp.io/v1alpha1", "scheduling.kcp.io/v1alpha1"}); err != nil || !f.legacy {
		t.Errorf("with Placements: %+v, %v", f, err)
	}
	if f, err := flavourOf([]string{"apis.kcp.io/v1alpha1", "workload.kcp.io/v1alpha1"}); err != nil || f.legacy {
		t.Errorf("with our CRDs: %+v, %v", f, err)
	}
	_, err := flavourOf([]string{"apps/v1"})
	requireError(t, err, "must be kcp")
}

func TestOtherClaimsAreKept(t *testing.T) {
	theirs := claim{Group: "example.com", Resource: "secrets", IdentityHash: "hash", State: "Rejected"}
	got := withClaims([]claim{theirs, {Resource: "secrets", State: "Rejected"}}, []claim{{Resource: "secrets"}, {Resource: "namespaces"}})
	if diff := cmp.Diff([]claim{theirs, {Resource: "secrets"}, {Resource: "namespaces"}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyExportsThatAllTargetsServeAreBound(t *testing.T) {
	target := func(exports ...workload.ExportReference) *workload.SyncTarget {
		return &workload.SyncTarget{Spec: workload.SyncTargetSpec{SupportedAPIExports: exports}}
	}
	own, other := workload.ExportReference{Export: "kubernetes"}, workload.ExportReference{Path: "root:b", Export: "widgets"}
	got := commonExports("root:a", []*workload.SyncTarget{target(other, own), target(own)})
	if diff := cmp.Diff([]exportReference{{Path: "root:a", Name: "kubernetes"}}, got); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]exportReference{rootCompute}, commonExports("root:a", nil)); diff != "" {
		t.Error(diff)
	}
}
