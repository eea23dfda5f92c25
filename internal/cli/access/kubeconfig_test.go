package access

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/cli/clitest"
)

func TestOwnKubeconfigIsCutDownAndInlined(t *testing.T) {
	dir := t.TempDir()
	clitest.WriteFile(t, filepath.Join(dir, "ca.crt"), "CA")
	data, err := LoadOwnKubeconfig(clitest.WriteFile(t, filepath.Join(dir, "config"), "\uFEFF"+strings.ReplaceAll(`apiVersion: v1
kind: Config
current-context: syncer
contexts: [{name: syncer, context: {cluster: kcp, user: syncer}}]
clusters: [{name: kcp, cluster: {server: "https://kcp.example.com/clusters/root:a", certificate-authority: ca.crt}}]
users: [{name: syncer, user: {token: wanted}}, {name: admin, user: {token: unrelated}}]
`, "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"server: https://kcp.example.com\n": true, "authority-data: Q0E=": true, "wanted": true, "unrelated": false} {
		if bytes.Contains(data, []byte(text)) != want {
			t.Errorf("%q should be there: %t, in\n%s", text, want, data)
		}
	}
}

func TestDamagedKubeconfigIsNotQuoted(t *testing.T) {
	_, err := LoadOwnKubeconfig(clitest.WriteFile(t, filepath.Join(t.TempDir(), "config"), "kind: sesame\napiVersion: v1"))
	if clitest.RequireError(t, err, "is not a kubeconfig"); strings.Contains(err.Error(), "sesame") {
		t.Errorf("the error quotes the file: %v", err)
	}
}
