//go:build compat

package compat

import (
	"context"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

var routeInSource = regexp.MustCompile(`\.Handle(?:Func)?\("([A-Z]+) (/[^"]*)"`)

func TestHTTPRoutesRemain(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile(filepath.Join(releasedSource(t), "pkg", "syncer", "serve.go"))
	framework.Must(t, err)
	routes := routeInSource.FindAllStringSubmatch(string(source), -1)
	if len(routes) == 0 {
		t.Fatal("found no route in the release's source")
	}
	address := startSyncer(t)
	for _, route := range routes {
		// The query keeps a CPU profile short.
		status, err := statusOf(t.Context(), route[1], address+route[2]+"?seconds=1")
		framework.Must(t, err)
		// Its servers are down, so it is not ready.
		if status != http.StatusOK && status != http.StatusServiceUnavailable {
			t.Errorf("the release serves %s %s, and today's syncer answers %d", route[1], route[2], status)
		}
	}
}

func statusOf(ctx context.Context, method, url string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// startSyncer runs today's syncer against a server that is unavailable, and returns the syncer's URL.
func startSyncer(t *testing.T) string {
	t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	t.Cleanup(server.Close)
	dir := t.TempDir()
	kubeconfig, ca := filepath.Join(dir, "kubeconfig"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	framework.Must(t, servers.Access{URL: server.URL, CA: ca, Token: "token"}.WriteKubeconfig(kubeconfig))
	ports, err := process.FreePorts(1)
	framework.Must(t, err)
	address := "127.0.0.1:" + ports[0]
	syncer, err := process.Start(process.Config{
		Path: framework.SyncerProgram(),
		Args: []string{
			"--from-kubeconfig=" + kubeconfig, "--to-kubeconfig=" + kubeconfig, "--listen-address=" + address, "--profiling",
			"--from-cluster=location", "--sync-target-name=west", "--sync-target-uid=1",
		},
		Env: []string{"NAMESPACE=syncer"},
		Log: filepath.Join(dir, "syncer.log"),
	})
	framework.Must(t, err)
	t.Cleanup(syncer.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), framework.Patience)
	defer cancel()
	framework.Must(t, syncer.Await(ctx, func(ctx context.Context) error {
		_, err := statusOf(ctx, http.MethodGet, "http://"+address)
		return err
	}))
	return "http://" + address
}
