package servers

import (
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// Path returns the absolute name of a file in this repository.
func Path(elements ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", "..", ".."}, elements...)...)
}

// KubeTool returns the path of kubectl, helm, etcd or a Kubernetes server.
func KubeTool(name string) string { return Path("bin", "tools", "kube", name) }

// StockTool returns the path of kcp v0.11's own syncer or kubectl-kcp.
func StockTool(name string) string { return Path("bin", "tools", "kcp-v0.11.0", name) }

// OldestKCP returns the path of the oldest current kcp that the syncer supports.
func OldestKCP() string { return Path("bin", "tools", "kcp-v0.26.0", "kcp") }

// NodeTool returns the path of a part of the real node.
func NodeTool(name string) string { return Path("bin", "tools", "node", name) }

// currentTool returns the path of current kcp, or of a program that comes with it. Those of KCP_BIN stand beside it.
func currentTool(name string) string {
	switch file := os.Getenv("KCP_BIN"); {
	case file == "":
		return Path("bin", "tools", "kcp-v0.27.1", name)
	case name == "kcp":
		return FromRoot(file)
	default:
		return filepath.Join(filepath.Dir(FromRoot(file)), name)
	}
}

// NewRunDir makes a directory under .test for the logs and data of one run.
func NewRunDir(purpose string) (string, error) {
	if err := os.MkdirAll(Path(".test"), 0o755); err != nil {
		return "", err
	}
	return os.MkdirTemp(Path(".test"), purpose+time.Now().Format("-0102-150405-"))
}

func writeFiles(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
