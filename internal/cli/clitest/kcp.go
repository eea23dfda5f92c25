package clitest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/cli/capability"
)

// Creation is what an EmptyKCP was asked to create.
type Creation struct {
	Path       string `json:"-"`
	APIVersion string
	Spec       struct{ PermissionClaims []json.RawMessage }
}

// EmptyKCP serves a workspace that has no objects, and these versions of apis.kcp.io.
func EmptyKCP(t *testing.T, versions ...string) (url string, created <-chan Creation) {
	creations := make(chan Creation, 1)
	var served []string
	for _, version := range versions {
		served = append(served, fmt.Sprintf(`{"groupVersion":"apis.kcp.io/%s","version":%[1]q}`, version))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Method == http.MethodPost:
			body, _ := io.ReadAll(r.Body)
			c := Creation{Path: r.URL.Path}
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

// RequireClaims fails the test unless an object of that version was created with four claims like the first.
func RequireClaims(t *testing.T, c Creation, version, first string) {
	t.Helper()
	if c.APIVersion != capability.APIsGroup+"/"+version || !strings.Contains(c.Path, c.APIVersion) {
		t.Errorf("created a %s object at %s, want %s", c.APIVersion, c.Path, version)
	}
	if claims := c.Spec.PermissionClaims; len(claims) != 4 || string(claims[0]) != first {
		t.Errorf("the claims are %s, want four like %s", claims, first)
	}
}
