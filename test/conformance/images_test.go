//go:build conformance

package conformance

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

// images stand in for those that the tests name, so that no registry is asked. They share one layer.
var images = map[string]string{
	"registry.k8s.io/e2e-test-images/agnhost:2.56":     `"Entrypoint": ["/agnhost"], "Cmd": ["pause"]`,
	"registry.k8s.io/e2e-test-images/busybox:1.37.0-1": `"Cmd": ["sh"]`,
	"registry.k8s.io/pause:3.10.1":                     `"Entrypoint": ["/bin/sleep", "1000000"]`,
}

type archive struct {
	t *testing.T
	*tar.Writer
}

func (a archive) add(header tar.Header, content []byte) {
	header.Size = int64(len(content))
	framework.Must(a.t, a.WriteHeader(&header))
	_, err := a.Write(content)
	framework.Must(a.t, err)
}

func pack(t *testing.T, fill func(archive)) []byte {
	var data bytes.Buffer
	a := archive{t, tar.NewWriter(&data)}
	fill(a)
	framework.Must(t, a.Close())
	return data.Bytes()
}

// fillLayer adds Kubernetes' own agnhost, and Debian's busybox under each of its names.
func fillLayer(a archive) {
	for name, mode := range map[string]int64{"bin/": 0o755, "tmp/": 0o1777} {
		a.add(tar.Header{Name: name, Mode: mode}, nil)
	}
	busybox := servers.NodeTool("busybox")
	for name, file := range map[string]string{"agnhost": filepath.Join(filepath.Dir(program()), "agnhost"), "busybox": busybox} {
		content, err := os.ReadFile(file)
		framework.Must(a.t, err)
		a.add(tar.Header{Name: name, Mode: 0o755}, content)
	}
	a.add(tar.Header{Name: "agnhost-2", Typeflag: tar.TypeSymlink, Linkname: "agnhost"}, nil)
	names, err := exec.Command(busybox, "--list").Output()
	framework.Must(a.t, err)
	for name := range strings.FieldsSeq(string(names)) {
		a.add(tar.Header{Name: "bin/" + name, Typeflag: tar.TypeSymlink, Linkname: "/busybox"}, nil)
	}
}

// writeImages returns an archive such as `docker save` writes.
func writeImages(t *testing.T) string {
	layer, file := pack(t, fillLayer), filepath.Join(t.TempDir(), "conformance.tar")
	framework.Must(t, os.WriteFile(file, pack(t, func(a archive) {
		a.add(tar.Header{Name: "layer.tar", Mode: 0o644}, layer)
		var entries []string
		for name, start := range images {
			config := fmt.Sprintf("%d.json", len(entries))
			a.add(tar.Header{Name: config, Mode: 0o644}, fmt.Appendf(nil, `{"os": "linux", "architecture": "amd64",
"config": {"Env": ["PATH=/bin"], %s}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, start, sha256.Sum256(layer)))
			entries = append(entries, fmt.Sprintf(`{"Config": %q, "RepoTags": [%q], "Layers": ["layer.tar"]}`, config, name))
		}
		a.add(tar.Header{Name: "manifest.json", Mode: 0o644}, []byte("["+strings.Join(entries, ",")+"]"))
	}), 0o600))
	return file
}
