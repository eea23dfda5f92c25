package hack

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var programs = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "etcd", "helm"}

// releases lays out files as the three projects do. Each program holds its own name.
func releases(t *testing.T) map[string][]byte {
	files := map[string][]byte{}
	for _, name := range programs[:4] {
		file := "/kube/v1.34.3/bin/linux/" + runtime.GOARCH + "/" + name
		files[file] = []byte(name)
		files[file+".sha256"] = fmt.Appendf(nil, "%x", sha256.Sum256(files[file]))
	}
	etcd := "etcd-v3.6.5-linux-" + runtime.GOARCH
	file := "/etcd/v3.6.5/" + etcd + ".tar.gz"
	files[file] = archive(t, etcd+"/etcd")
	files["/etcd/v3.6.5/SHA256SUMS"] = fmt.Appendf(nil, "0000  other.zip\n%x  %s\n", sha256.Sum256(files[file]), path.Base(file))
	file = "/helm/helm-v4.2.0-linux-" + runtime.GOARCH + ".tar.gz"
	files[file] = archive(t, "linux-"+runtime.GOARCH+"/helm")
	files[file+".sha256sum"] = fmt.Appendf(nil, "%x  %s\r\n", sha256.Sum256(files[file]), path.Base(file))
	return files
}

func archive(t *testing.T, name string) []byte {
	var buf bytes.Buffer
	zipped := gzip.NewWriter(&buf)
	tarred := tar.NewWriter(zipped)
	content := path.Base(name)
	headerErr := tarred.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))})
	_, writeErr := tarred.Write([]byte(content))
	if err := errors.Join(headerErr, writeErr, tarred.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return buf.Bytes()
}

func serve(t *testing.T, files map[string][]byte) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if data, ok := files[r.URL.Path]; ok {
			_, _ = w.Write(data)
			return
		}
		http.NotFound(w, r)
	}))
	t.Cleanup(server.Close)
	return server
}

// install runs the script against a local server, and returns its output directory.
func install(t *testing.T, files map[string][]byte, kubeBin string) (dir, output string, err error) {
	server := serve(t, files)
	tools := t.TempDir()
	cmd := exec.Command("./kube-tools.sh")
	cmd.Env = append(os.Environ(), "TOOLS_DIR="+tools, "KUBE_BIN="+kubeBin, "KUBE_SOURCE=download", "KUBE_OS=linux",
		"KUBE_URL="+server.URL+"/kube", "ETCD_URL="+server.URL+"/etcd", "HELM_URL="+server.URL+"/helm", "no_proxy=127.0.0.1")
	out, err := cmd.CombinedOutput()
	return filepath.Join(tools, "kube"), string(out), err
}

func requirePrograms(t *testing.T, dir string) {
	t.Helper()
	for _, name := range programs {
		file, err := exec.LookPath(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		if data, _ := os.ReadFile(file); string(data) != name {
			t.Errorf("%s holds %q", name, data)
		}
	}
}

func TestDownloadsEveryProgram(t *testing.T) {
	dir, output, err := install(t, releases(t), "")
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	requirePrograms(t, dir)
}

func TestBadChecksumInstallsNothing(t *testing.T) {
	files := releases(t)
	files["/kube/v1.34.3/bin/linux/"+runtime.GOARCH+"/kubectl"] = []byte("damaged")
	dir, output, err := install(t, files, "")
	if err == nil || !strings.Contains(output, "checksum mismatch for kubectl") {
		t.Errorf("got %v: %s", err, output)
	}
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("%s was left behind: %v", dir, err)
	}
}

func TestKubeBinIsUsedWithoutDownloading(t *testing.T) {
	own := t.TempDir()
	if _, output, err := install(t, nil, own); err == nil || !strings.Contains(output, "has no kube-apiserver") {
		t.Errorf("with an empty KUBE_BIN, got %v: %s", err, output)
	}
	for _, name := range programs {
		if err := os.WriteFile(filepath.Join(own, name), []byte(name), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	dir, output, err := install(t, nil, own)
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	requirePrograms(t, dir)
}
