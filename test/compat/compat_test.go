//go:build compat

// Package compat checks that today's code still offers all that the release in bin/released did.
// TestUpgradeReplacesNothing, in package e2e, checks what that release stored.
package compat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const module = "github.com/syncer/syncer"

func releasedSource(t *testing.T) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(servers.Path("bin", "released", "source"))
	if err != nil {
		t.Fatalf("%v; run `make test-compat`", err)
	}
	return dir
}

// output runs a program in a directory, and returns its standard output.
func output(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s in %s: %v\n%s", cmd, dir, err, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func TestImportablePackagesAreCompatible(t *testing.T) {
	t.Parallel()
	apidiff, released := servers.Path("bin", "tools", "apidiff", "apidiff"), filepath.Join(t.TempDir(), "released.api")
	output(t, releasedSource(t), apidiff, "-m", "-w", released, module)
	// apidiff succeeds whatever it finds.
	if changes := output(t, servers.Path(), apidiff, "-m", "-incompatible", released, module); changes != "" {
		t.Errorf("these changes break programs that import the release; keep the old names as wrappers:\n%s", changes)
	}
}

func TestCommandsFlagsAndMetricsRemain(t *testing.T) {
	t.Parallel()
	released, today := describe(t, releasedSource(t)), describe(t, servers.Path())
	for _, promised := range released {
		if !slices.Contains(today, promised) {
			t.Errorf("the release has %s, and today's code does not", promised)
		}
	}
	t.Logf("compared %d commands, flags and metrics", len(released))
}

// describe runs testdata/describe.go as a part of a source tree, which stays as it is.
func describe(t *testing.T, source string) []string {
	t.Helper()
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{
		filepath.Join(source, "cmd", "syncer", "zz_describe.go"): servers.Path("test", "compat", "testdata", "describe.go"),
	}})
	framework.Must(t, err)
	file := filepath.Join(t.TempDir(), "overlay.json")
	framework.Must(t, os.WriteFile(file, overlay, 0o600))
	return strings.Split(output(t, source, "go", "run", "-overlay", file, "./cmd/syncer"), "\n")
}
