//go:build e2e

// Package release tests the ways in which the two commands are built and handed out.
// Every build uses the flags of `make image`, so that Go compiles the dependencies once.
package release

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const (
	module = "github.com/syncer/syncer"
	tag    = "v0.99.0"
)

// shell runs commands in one directory.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T, dir string) shell {
	return shell{t: t, dir: dir, env: append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -modcacherw", "GOWORK=off", "MAKEFLAGS=",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com")}
}

// run runs a line of sh, with args as $1 and so on.
func (s shell) run(line string, args ...string) string {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), "sh", append([]string{"-ec", line, "sh"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, s.env, &stderr
	output, err := cmd.Output()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s%s", line, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (s shell) expect(want, line string, args ...string) {
	s.t.Helper()
	if got := s.run(line, args...); got != want {
		s.t.Errorf("%s prints %q, want %q", line, got, want)
	}
}

func (s shell) expectVersions(dir, version string) {
	s.t.Helper()
	s.expect("syncer "+version, `"$1/syncer" --version`, dir)
	s.expect("kubectl kcp workload version "+version, `PATH="$1" "$2" kcp workload --version`, dir, servers.KubeTool("kubectl"))
}

// newRepository commits and tags a copy of the working tree.
func newRepository(t *testing.T) shell {
	repository := newShell(t, t.TempDir())
	repository.run(`tar -C "$1" --exclude=./bin --exclude=./.test --exclude=./.git -cf - . | tar --no-same-owner -xf -`, servers.Path())
	repository.run(`git init -q && git add -A && git commit -qm Release && git tag "$1" && git remote add origin "$2"`, tag, "https://"+module)
	return repository
}

func TestGoInstallFromAGitURL(t *testing.T) {
	t.Parallel()
	repository, elsewhere := newRepository(t), newShell(t, t.TempDir())
	// The made-up tag must stay out of the real module cache, which serves as the first proxy.
	proxies := elsewhere.run(`echo "file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`)
	elsewhere.env = append(elsewhere.env, "GOBIN="+elsewhere.dir, "GOMODCACHE="+t.TempDir(), "GOPROXY="+proxies, "GOSUMDB=off", "GOPRIVATE="+path.Dir(module),
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	elsewhere.run(`go install "$1/cmd/syncer@$2" "$1/cmd/kubectl-kcp-workload@$2"`, module, tag)
	elsewhere.expectVersions(elsewhere.dir, tag)
}

func TestMakeKnowsTheVersion(t *testing.T) {
	t.Parallel()
	repository := newRepository(t)
	repository.expect(tag, "hack/version.sh")
	repository.expect(tag, `git worktree add -q "$1" && "$1/hack/version.sh"`, filepath.Join(t.TempDir(), "linked"))
	repository.expect("", "mkdir -p bin/unpacked && cp -r hack bin/unpacked && bin/unpacked/hack/version.sh")
	commit := repository.run("git commit -q --allow-empty -m Later && git rev-parse --short HEAD")
	repository.expect(tag+"-1-g"+commit, "hack/version.sh")
	repository.run("touch new-file && make build")
	repository.expectVersions(filepath.Join(repository.dir, "bin"), tag+"-1-g"+commit+"-dirty")
}

type krewManifest struct {
	Metadata struct{ Name string }
	Spec     struct {
		Version, Caveats string
		Platforms        []struct{ URI, SHA256, Bin string }
	}
}

func TestGoReleaserBuildsArchivesAndAKrewManifest(t *testing.T) {
	t.Parallel()
	repository, user := newRepository(t), newShell(t, t.TempDir())
	// Each further platform would take minutes.
	repository.run(`mkdir bin && sed -e 's/goos: \[.*/goos: [linux]/' -e "s/goarch: .*/goarch: [$1]/" .goreleaser.yaml >bin/native.yaml`, runtime.GOARCH)
	repository.run(`"$1" release --config bin/native.yaml --skip publish`, servers.Path("bin", "tools", "goreleaser", "goreleaser"))
	dist := filepath.Join(repository.dir, "bin", "dist")
	user.run(`for archive in "$1"/*.tar.gz; do tar -xzf "$archive"; done`, dist)
	user.expectVersions(user.dir, tag)
	user.run(`"$1" kustomize deploy && "$2" show chart deploy/chart`, servers.KubeTool("kubectl"), servers.KubeTool("helm"))

	var krew krewManifest
	framework.Must(t, yaml.Unmarshal([]byte(user.run(`cat "$1/krew/kcp-workload.yaml"`, dist)), &krew))
	platform := krew.Spec.Platforms[0]
	archive, err := os.ReadFile(filepath.Join(dist, path.Base(platform.URI)))
	framework.Must(t, err)
	if krew.Spec.Version != tag || platform.SHA256 != fmt.Sprintf("%x", sha256.Sum256(archive)) || path.Dir(platform.URI) != path.Join("https://"+module, "releases/download", tag) {
		t.Errorf("the krew manifest is %+v", krew)
	}
	// This is the link that krew makes, followed by the command in the manifest's advice.
	user.run(`mkdir -p krew/bin && ln -s "$PWD/$1" "krew/bin/kubectl-$2"`, platform.Bin, strings.ReplaceAll(krew.Metadata.Name, "-", "_"))
	user.run(`KREW_ROOT=$PWD/krew; ` + regexp.MustCompile(`ln -s .*`).FindString(krew.Spec.Caveats))
	user.expect("kubectl kcp workload version "+tag, `PATH="$PWD/krew/bin" "$1" kcp workload --version`, servers.KubeTool("kubectl"))

	repository.run(`git remote remove origin && cp bin/native.yaml .goreleaser.yaml && make snapshot TOOLS="$1" -o "$1/goreleaser/.done"`, servers.Path("bin", "tools"))
	repository.expect("syncer "+tag+"-dirty", "bin/dist/syncer_linux_*/syncer --version")
}
