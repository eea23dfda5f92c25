// Command servers keeps one set of test servers running, so that repeated test
// runs need not wait for their own.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/syncer/syncer/test/framework/servers"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	file := servers.Path(".test", "servers.json")
	if _, err := servers.Attach(file); err == nil {
		return fmt.Errorf("the servers of %s are still running; use them, or stop them first", file)
	}
	dir, err := servers.NewRunDir("servers")
	if err != nil {
		return err
	}
	fmt.Println("Starting Kubernetes and both generations of kcp. Logs are in", dir)
	set := servers.NewSet(ctx, dir)
	defer set.Close()
	if err := set.Save(file); err != nil {
		return err
	}
	defer os.Remove(file)
	if err := writeKubeconfigs(set); err != nil {
		return err
	}
	fmt.Printf("Ready; Ctrl-C stops them. Run tests with:\n  TEST_SERVERS=%s make test-e2e\n", file)
	<-ctx.Done()
	return nil
}

// writeKubeconfigs lets people look at the servers with kubectl.
func writeKubeconfigs(set *servers.Set) error {
	cluster, err := set.Cluster()
	if err != nil {
		return err
	}
	admins := map[string]servers.Access{"cluster": cluster.Admin}
	for _, generation := range []servers.Generation{servers.V011, servers.Current} {
		kcp, err := set.KCP(generation)
		if err != nil {
			return err
		}
		admins["kcp-"+string(generation)] = kcp.Workspace("root")
	}
	for name, admin := range admins {
		file := servers.Path(".test", name+".kubeconfig")
		if err := admin.WriteKubeconfig(file); err != nil {
			return err
		}
		fmt.Println("Wrote", file)
	}
	return nil
}
