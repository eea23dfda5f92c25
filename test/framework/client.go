package framework

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/test/framework/internal/timing"
	"github.com/syncer/syncer/test/framework/servers"
)

const commandTimeout = 5 * time.Minute

// Client reaches one workspace or cluster, from Go and with the real command-line tools.
type Client struct {
	Access  servers.Access
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	// Kubeconfig is a file with the same access.
	Kubeconfig string

	t *testing.T
}

// NewClient returns a client with any access, such as another user's or one through a proxy.
func (e *Env) NewClient(access servers.Access) *Client {
	e.t.Helper()
	c := &Client{Access: access, Config: access.Config(), Kubeconfig: filepath.Join(e.Dir, e.Unique("client")+".kubeconfig"), t: e.t}
	var err error
	c.Kube, err = kubernetes.NewForConfig(c.Config)
	Must(e.t, err)
	c.Dynamic, err = dynamic.NewForConfig(c.Config)
	Must(e.t, err)
	Must(e.t, access.WriteKubeconfig(c.Kubeconfig))
	return c
}

// Kubectl runs kubectl and returns its standard output.
func (c *Client) Kubectl(args ...string) string {
	c.t.Helper()
	return c.must(c.TryKubectl(args...))
}

// TryKubectl runs kubectl. The error holds what it wrote to standard error.
func (c *Client) TryKubectl(args ...string) (string, error) {
	return c.Run(Command{Path: servers.KubeTool("kubectl"), Args: args}).pair()
}

// Apply runs `kubectl apply` on YAML, with any further flags.
func (c *Client) Apply(yaml string, flags ...string) string {
	c.t.Helper()
	return c.must(c.TryApply(yaml, flags...))
}

// TryApply is Apply for YAML that may be refused.
func (c *Client) TryApply(yaml string, flags ...string) (string, error) {
	return c.Run(Command{Path: servers.KubeTool("kubectl"), Args: append([]string{"apply", "-f", "-"}, flags...), Stdin: yaml}).pair()
}

// Helm runs helm and returns its standard output.
func (c *Client) Helm(args ...string) string {
	c.t.Helper()
	return c.must(c.TryHelm(args...))
}

// TryHelm runs helm. The error holds what it wrote to standard error.
func (c *Client) TryHelm(args ...string) (string, error) {
	return c.Run(Command{Path: servers.KubeTool("helm"), Args: args}).pair()
}

// Plugin runs our `kubectl kcp workload` and returns its standard output.
func (c *Client) Plugin(args ...string) string {
	c.t.Helper()
	return c.must(c.TryPlugin(args...))
}

// TryPlugin runs our plugin. The error holds what it wrote to standard error.
func (c *Client) TryPlugin(args ...string) (string, error) { return c.RunPlugin(args...).pair() }

// RunPlugin runs our plugin and returns both of its outputs.
func (c *Client) RunPlugin(args ...string) Result {
	return c.Run(Command{Path: pluginProgram(), Args: args})
}

func pluginProgram() string { return servers.Path("bin", "kubectl-kcp-workload") }

// StockPlugin runs kcp v0.11's own `kubectl kcp` and returns its standard output.
func (c *Client) StockPlugin(args ...string) string {
	c.t.Helper()
	return c.must(c.Run(Command{Path: servers.StockTool("kubectl-kcp"), Args: args}).pair())
}

// Command is a program to run with a Client's kubeconfig.
type Command struct {
	Path  string
	Args  []string
	Env   []string
	Stdin string
}

// Result is how a Command went. Err includes Stderr.
type Result struct {
	Stdout, Stderr string
	Err            error
}

func (r Result) pair() (string, error) { return r.Stdout, r.Err }

// Run runs a command to its end.
func (c *Client) Run(command Command) Result {
	// Not the test's context, which has ended by the time cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	// A new home each time, or kubectl would go by its cache of APIs that tests change.
	home, err := os.MkdirTemp("", "e2e-home-")
	if err != nil {
		return Result{Err: err}
	}
	defer os.RemoveAll(home)
	cmd := exec.CommandContext(ctx, command.Path, command.Args...)
	path := servers.Path("bin") + string(os.PathListSeparator) + os.Getenv("PATH")
	cmd.Env = append([]string{"KUBECONFIG=" + c.Kubeconfig, "HOME=" + home, "PATH=" + path, "GOGC=400"}, command.Env...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(command.Stdin), &stdout, &stderr
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", filepath.Base(command.Path), strings.Join(command.Args, " "), err, &stderr)
	}
	timing.Process(command.Path, cmd.ProcessState)
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Err: err}
}

func (c *Client) must(output string, err error) string {
	c.t.Helper()
	Must(c.t, err)
	return output
}
