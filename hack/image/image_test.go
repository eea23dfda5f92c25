//go:build e2e

package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

// smokeTests run the syncer under our manifest and under the stock one, and as a resolver.
var smokeTests = []string{"TestWorkloadGoesDownAndStatusComesBack", "TestStockManifestWorksWithOnlyTheImageChanged", "TestEachWorkspaceResolvesOnlyItsOwnServices"}

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// fullMatrix is true in `make test-all`, which also builds for other machines and starts servers for the smoke tests.
var fullMatrix, _ = strconv.ParseBool(os.Getenv("TEST_ALL"))

func architectures() []string {
	if fullMatrix {
		return slices.Sorted(maps.Keys(machines))
	}
	return []string{runtime.GOARCH}
}

// makeImage returns the arguments for make. The full matrix relies on the Makefile's own list of architectures.
func makeImage(variable string) []string {
	if fullMatrix {
		return []string{"image", variable}
	}
	return []string{"image", variable, "ARCHS=" + runtime.GOARCH}
}

var login = &authn.Basic{Username: "operator", Password: "sesame"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// try runs a command in the repository's root.
func try(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = filepath.Join("..", "..")
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	text, err := try(program, args...)
	must(t, err)
	return text
}

// startRegistry returns the address of a registry that wants a login, and of a Docker configuration that has none yet.
func startRegistry(t *testing.T) (host, dockerConfig string) {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != login.Username || password != login.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	dockerConfig = filepath.Join(t.TempDir(), "config.json")
	must(t, os.WriteFile(dockerConfig, []byte("{}"), 0o600))
	t.Setenv("DOCKER_CONFIG", filepath.Dir(dockerConfig))
	return server.Listener.Addr().String(), dockerConfig
}

func TestImageIsPushedPulledAndRuns(t *testing.T) {
	host, dockerConfig := startRegistry(t)
	if _, err := try("make", makeImage("IMAGE="+host+"/syncer")...); err == nil || !strings.Contains(err.Error(), "docker login "+host) {
		t.Fatalf("without a login: %v", err)
	}
	secret := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
	must(t, os.WriteFile(dockerConfig, fmt.Appendf(nil, `{"auths":{%q:{"auth":%q}}}`, host, secret), 0o600))
	output(t, "make", makeImage("IMAGE="+host+"/syncer:test")...)
	tag, err := name.NewTag(host + "/syncer:test")
	must(t, err)
	index, err := remote.Index(tag, remote.WithAuth(login))
	must(t, err)
	must(t, validate.Index(index))

	version := output(t, "hack/version.sh")
	if version == "" {
		version = "(devel)"
	}
	programs := map[string][]byte{}
	for _, arch := range architectures() {
		image, err := remote.Image(tag, remote.WithAuth(login), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		must(t, err)
		checkConfig(t, image, arch, version)
		files := unpack(t, image)
		checkRoots(t, files["etc/ssl/certs/ca-certificates.crt"])
		programs[arch] = files["ko-app/syncer"]
		checkStatic(t, programs[arch], machines[arch])
	}
	checkArchive(t, index)

	program := filepath.Join(t.TempDir(), "syncer")
	must(t, os.WriteFile(program, programs[runtime.GOARCH], 0o755))
	if got := output(t, program, "--version"); got != "syncer "+version {
		t.Errorf("--version says %q, want %s", got, version)
	}
	if fullMatrix {
		runSmokeTests(t, program)
	}
}

func runSmokeTests(t *testing.T, program string) {
	t.Setenv("SYNCER_BIN", program)
	selected := "-run=^(" + strings.Join(smokeTests, "|") + ")$"
	results := output(t, "go", "test", "-tags=e2e", "-count=1", "-parallel=5", "-timeout=20m", "-v", selected, "./test/e2e")
	for _, test := range smokeTests {
		if !strings.Contains(results, "--- PASS: "+test+" ") {
			t.Errorf("%s did not run:\n%s", test, results)
		}
	}
}

func checkConfig(t *testing.T, image v1.Image, arch, version string) {
	file, err := image.ConfigFile()
	must(t, err)
	if c := file.Config; file.Architecture != arch || c.User != "65532:65532" || !slices.Equal(c.Entrypoint, []string{"/ko-app/syncer"}) ||
		c.Labels["org.opencontainers.image.version"] != version {
		t.Errorf("the configuration for %s and %s is %+v", arch, version, file)
	}
}

// unpack returns an image's files, which its user must be able to use but not to change.
func unpack(t *testing.T, image v1.Image) map[string][]byte {
	stream := mutate.Extract(image)
	defer stream.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		want := int64(0o644)
		if header.Typeflag == tar.TypeDir || header.Name == "ko-app/syncer" {
			want = 0o755
		}
		if header.Mode != want || header.Uid != 0 {
			t.Errorf("%s has mode %o and owner %d", header.Name, header.Mode, header.Uid)
		}
		files[header.Name], err = io.ReadAll(archive)
		must(t, err)
	}
}

func checkRoots(t *testing.T, text []byte) {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	subjects := pool.Subjects() //nolint:staticcheck // It fails only for the system's pool.
	if len(subjects) < 80 || !bytes.Contains(bytes.Join(subjects, nil), []byte("ISRG Root X1")) {
		t.Errorf("there are %d roots; want 80 or more, with Let's Encrypt's", len(subjects))
	}
}

func checkStatic(t *testing.T, program []byte, machine elf.Machine) {
	file, err := elf.NewFile(bytes.NewReader(program))
	must(t, err)
	dynamic := slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC })
	if file.Machine != machine || dynamic {
		t.Errorf("the program for %s is for %s, and dynamic: %t", machine, file.Machine, dynamic)
	}
}

// checkArchive builds again from nothing but Go's cache, which must give the image that was pushed.
func checkArchive(t *testing.T, pushed v1.ImageIndex) {
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "image.tar")
	must(t, os.RemoveAll("../../bin/image"))
	said := output(t, "make", makeImage("ARCHIVE="+archive)...)
	output(t, "tar", "-xf", archive, "-C", dir)
	root, err := layout.ImageIndexFromPath(dir)
	must(t, err)
	must(t, validate.Index(root))
	manifest, err := root.IndexManifest()
	must(t, err)
	digest, err := pushed.Digest()
	must(t, err)
	entry := manifest.Manifests[0]
	named := entry.Annotations["io.containerd.image.name"]
	if entry.Digest != digest || !strings.Contains(said, "Wrote "+named+" ") {
		t.Errorf("the archive holds %+v, want %s; make said:\n%s", entry, digest, said)
	}
	tag, err := name.NewTag(named)
	must(t, err)
	forDocker, err := tarball.ImageFromPath(archive, &tag)
	must(t, err)
	must(t, validate.Image(forDocker))
}

func TestNames(t *testing.T) {
	for image, want := range map[string]string{
		"example.com:5000/syncer":                              "example.com:5000/syncer:v1.0.0_rc",
		"example.com/a/syncer:mine":                            "example.com/a/syncer:mine",
		"example.com/Syncer":                                   "IMAGE must be like",
		"example.com/syncer@sha256:" + strings.Repeat("0", 64): "IMAGE must be like",
	} {
		tag, err := parseTag(image, "v1.0.0+rc")
		got := tag.Name()
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s gives %q, want %q", image, got, want)
		}
	}
}
