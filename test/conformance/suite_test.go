//go:build conformance

package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

func program() string { return servers.Path("bin", "tools", "conformance", "e2e.test") }

var (
	listedTest = regexp.MustCompile(`(?m)^\s*\S+:\d+: (.*\[Conformance\].*)$`)
	// These cannot share a cluster with others, or take many minutes by design.
	unshareable = regexp.MustCompile(`\[(Serial|Slow|Disruptive)\]`)
	failure     = regexp.MustCompile(`\[(FAILED|TIMEDOUT|PANICKED)\] [^i\[].{0,300}`)
)

// listTests returns those that match every pattern, and the flag -focus.
func listTests(t *testing.T, patterns ...string) (names []string) {
	output, err := exec.Command(program(), "--list-tests").Output()
	framework.Must(t, err)
	for _, match := range listedTest.FindAllStringSubmatch(string(output), -1) {
		names = append(names, match[1])
	}
	for _, pattern := range append(patterns, *focus) {
		wanted, err := regexp.Compile(pattern)
		framework.Must(t, err)
		names = slices.DeleteFunc(names, func(name string) bool { return !wanted.MatchString(name) || unshareable.MatchString(name) })
	}
	return names
}

// suite gives each test a process of its own, since one that fails may wait for minutes.
type suite struct {
	name     string
	env      *framework.Env
	client   *framework.Client
	timeout  time.Duration
	parallel int
}

type results struct {
	// passed are names, and failures names with their first complaint.
	passed, failures []string
}

func (s suite) run(t *testing.T, names []string) (r results) {
	dir := filepath.Join(s.env.Dir, s.name)
	framework.Must(t, os.MkdirAll(dir, 0o700))
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(s.parallel)
	for i, name := range names {
		group.Go(func() error {
			result := s.runOne(name)
			mu.Lock()
			defer mu.Unlock()
			if result.Err == nil && strings.Contains(result.Stdout, "1 Passed") {
				r.passed = append(r.passed, name)
			} else {
				r.failures = append(r.failures, fmt.Sprintf("%s\n\t%03d.log: %s", name, i, strings.TrimSpace(failure.FindString(result.Stdout))))
			}
			return os.WriteFile(filepath.Join(dir, fmt.Sprintf("%03d.log", i)), []byte(result.Stdout+result.Stderr), 0o600)
		})
	}
	framework.Must(t, group.Wait())
	slices.Sort(r.passed)
	slices.Sort(r.failures)
	framework.Must(t, os.WriteFile(dir+"-passed.txt", []byte(strings.Join(r.passed, "\n")+"\n"), 0o600))
	t.Logf("In the %s %d of %d tests pass. Their logs are in %s", s.name, len(r.passed), len(names), dir)
	return r
}

func (s suite) runOne(name string) framework.Result {
	return s.client.Run(framework.Command{Path: program(), Args: []string{
		"--kubeconfig=" + s.client.Kubeconfig, "--kubectl-path=" + servers.KubeTool("kubectl"),
		// These leave out every look at the nodes and the system's pods.
		"--provider=skeleton", "--num-nodes=1", "--allowed-not-ready-nodes=-1", "--minStartupPods=-1", "--dump-logs-on-failure=false",
		"--ginkgo.focus=" + regexp.QuoteMeta(name), "--ginkgo.timeout=" + s.timeout.String(), "--ginkgo.grace-period=5s", "--ginkgo.no-color",
	}})
}
