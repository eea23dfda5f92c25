package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/syncer/syncer/test/framework/servers"
)

// shell runs kubectl with one kubeconfig, as a reader would.
type shell struct{ name, kubeconfig, cache string }

func (d *demo) newShell(name string) shell {
	return shell{name: name, kubeconfig: d.file(name + ".kubeconfig"), cache: d.file("kubectl-cache")}
}

// output runs kubectl quietly.
func (s shell) output(ctx context.Context, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, servers.KubeTool("kubectl"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+s.kubeconfig, "KUBECACHEDIR="+s.cache,
		"PATH="+servers.Path("bin")+string(os.PathListSeparator)+os.Getenv("PATH"))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}

// show prints the command, runs it, and prints its output.
func (s shell) show(ctx context.Context, args ...string) error {
	fmt.Printf("%s$ kubectl %s\n", s.name, strings.ReplaceAll(strings.Join(args, " "), servers.Path()+"/", ""))
	output, err := s.output(ctx, args...)
	fmt.Print(string(output))
	return err
}
