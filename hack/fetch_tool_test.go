package hack

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestToolIsInstalledOnlyIfItsChecksumMatches(t *testing.T) {
	const release = "/prometheus/prometheus/releases/download/v3.5.0/"
	name := "prometheus-3.5.0." + runtime.GOOS + "-" + runtime.GOARCH
	good := archive(t, name+"/promtool")
	for want, served := range map[string][]byte{"promtool": good, "": archive(t, name+"/other")} {
		server, tools := serve(t, map[string][]byte{
			release + name + ".tar.gz": served,
			release + "sha256sums.txt": fmt.Appendf(nil, "%x  %s.tar.gz\n", sha256.Sum256(good), name),
		}), t.TempDir()
		cmd := exec.Command("./fetch-tool.sh", "promtool")
		cmd.Env = append(os.Environ(), "TOOLS_DIR="+tools, "TOOL_SOURCE=download", "RELEASES_URL="+server.URL, "no_proxy=127.0.0.1")
		output, err := cmd.CombinedOutput()
		got, _ := os.ReadFile(filepath.Join(tools, "promtool", "promtool"))
		if refused := err != nil && strings.Contains(string(output), "checksum mismatch"); string(got) != want || refused != (want == "") {
			t.Errorf("installed %q, want %q: %v: %s", got, want, err, output)
		}
	}
}
