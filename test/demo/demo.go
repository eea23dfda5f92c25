package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework/launch"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

const targetName = "demo"

type demo struct {
	options
	dir string

	cluster, location, tenant shell
	tenantCluster             string
	target                    workload.Identity
	// manifest has the Deployment whose pod the syncer stands for.
	manifest *launch.Manifest
	syncer   *process.Process
	gateway  *servers.Gateway
	// undo holds what stop must do, in the order in which it became necessary.
	undo []func()
}

func (d *demo) file(name string) string { return filepath.Join(d.dir, name) }

func (d *demo) start(ctx context.Context) error {
	for _, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Starting the servers on loopback, which takes about half a minute", d.startServers},
		{"Registering the cluster, as its operator", d.register},
		{"Starting the syncer, as its pod would be started", d.startSyncer},
		{"Running an app, as a tenant", d.runApp},
		{"The copy, in the cluster", d.showCopy},
		{"Its status, back in kcp", d.showStatus},
		{"Its log and Events, through the gateway", d.showLog},
	} {
		fmt.Printf("\n== %s\n", step.title)
		if err := step.run(ctx); err != nil {
			return err
		}
	}
	fmt.Println("\nThe app went from kcp to the cluster, and its status came back.")
	return nil
}

func (d *demo) stop() {
	if len(d.undo) > 0 {
		fmt.Println("\nStopping everything.")
	}
	for _, undo := range slices.Backward(d.undo) {
		undo()
	}
}

func (d *demo) startServers(ctx context.Context) error {
	d.cluster = d.newShell("cluster")
	if d.kubeconfig != "" {
		if err := d.useOwnCluster(ctx); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	set := servers.NewSet(ctx, d.dir)
	d.undo = append(d.undo, set.Close)
	group.Go(func() error { return d.startKCP(ctx, set) })
	if d.kubeconfig == "" {
		fmt.Println("No container really runs: a simulated node makes pods Running and Ready.")
		group.Go(func() error {
			cluster, err := set.Cluster()
			if err != nil {
				return err
			}
			client, err := kubernetes.NewForConfig(cluster.Admin.Config())
			if err != nil {
				return err
			}
			return cmp.Or(cluster.Admin.WriteKubeconfig(d.cluster.kubeconfig), d.offerStorage(ctx, client))
		})
	}
	return group.Wait()
}

func (d *demo) useOwnCluster(ctx context.Context) (err error) {
	if d.cluster.kubeconfig, err = filepath.Abs(d.kubeconfig); err != nil {
		return err
	}
	if _, err := os.Stat(d.cluster.kubeconfig); err != nil {
		return fmt.Errorf("--kubeconfig: %w", err)
	}
	if _, err := d.cluster.output(ctx, "auth", "can-i", "*", "*", "--request-timeout=20s"); err != nil {
		return fmt.Errorf("--kubeconfig must reach a cluster as its admin: %w", err)
	}
	fmt.Println("Using your cluster. What the demo adds to it is removed at the end.")
	return nil
}

func (d *demo) startKCP(ctx context.Context, set *servers.Set) error {
	kcp, err := set.KCP(d.generation)
	if err != nil {
		return err
	}
	if d.gateway, err = servers.NewGateway(servers.GatewayConfig{Dir: d.file("gateway"), KCP: kcp.Admin, Replicas: 1}); err != nil {
		return err
	}
	d.undo = append(d.undo, d.gateway.Stop)
	if err := d.gateway.Start(ctx); err != nil {
		return err
	}
	d.location, d.tenant = d.newShell("locations"), d.newShell("tenant")
	for _, s := range []shell{d.location, d.tenant} {
		workspace, err := kcp.CreateWorkspace(ctx, s.name, "root")
		if err != nil {
			return err
		}
		if err := kcp.Workspace(workspace.Path).WriteKubeconfig(s.kubeconfig); err != nil {
			return err
		}
		if s == d.tenant {
			d.tenantCluster = workspace.Cluster
		}
	}
	return nil
}

func (d *demo) runApp(ctx context.Context) error {
	if err := d.tenant.show(ctx, "kcp", "workload", "bind", "root:locations"); err != nil {
		return err
	}
	if err := d.tenant.show(ctx, "apply", "-f", servers.Path("test", "demo", "app.yaml")); err != nil {
		return err
	}
	return d.tenant.show(ctx, "rollout", "status", "deployment/web", "--timeout=5m")
}

func (d *demo) copyNamespace() string {
	return workload.Locator{SyncTarget: d.target, Cluster: d.tenantCluster, Namespace: "default"}.DownstreamNamespace()
}

func (d *demo) showCopy(ctx context.Context) error {
	if _, err := d.cluster.output(ctx, "wait", "-n", d.copyNamespace(), "--for=create", "service/web", "--timeout=1m"); err != nil {
		return err
	}
	return d.cluster.show(ctx, "get", "-n", d.copyNamespace(), "deployments,services,pods")
}

func (d *demo) showStatus(ctx context.Context) error {
	if _, err := d.tenant.output(ctx, "wait", "deployment/web", "--for=jsonpath={.status.readyReplicas}=2", "--timeout=1m"); err != nil {
		return err
	}
	if d.generation == servers.V011 {
		return d.tenant.show(ctx, "get", "deployments,services")
	}
	return d.tenant.show(ctx, "get", "deployments,services,pods")
}

func (d *demo) showLog(ctx context.Context) error {
	if err := d.tenant.show(ctx, "kcp", "workload", "connect", d.gateway.Replicas[0].URL, "--gateway-ca-file", d.gateway.CAFile); err != nil {
		return err
	}
	if err := d.tenant.show(ctx, "events", "--for=deployment/web"); err != nil || d.generation == servers.V011 {
		return err // On kcp v0.11 kubectl finds no pod to ask.
	}
	return d.tenant.show(ctx, "logs", "deployment/web")
}

func (d *demo) suggest() {
	fmt.Printf(`
In another terminal:

  export PATH=%q:%q:"$PATH"
  export KUBECONFIG=%q   # the tenant's workspace
  CLUSTER=%q
  LOCATION=%q

  kubectl scale deployment/web --replicas=3
  kubectl --kubeconfig "$CLUSTER" -n %s get pods
  kubectl --kubeconfig "$CLUSTER" -n %[6]s delete deployment/web   # it comes back
  kubectl delete deployment/web   # the copy goes too
  kubectl kcp workload list --kubeconfig "$LOCATION"

To offer tenants one more kind:

  kubectl --kubeconfig "$CLUSTER" apply -f %q
  kubectl kcp workload sync demo --kubeconfig "$LOCATION" --syncer-image %q --resources widgets.example.com -o - |
    kubectl --kubeconfig "$CLUSTER" apply -f -
  kubectl get widgets   # some seconds later

Logs are in %s. Ctrl-C stops everything.
`, servers.Path("bin"), servers.KubeTool(""), d.tenant.kubeconfig, d.cluster.kubeconfig, d.location.kubeconfig,
		d.copyNamespace(), servers.Path("test", "demo", "widgets.yaml"), d.image, d.dir)
}

// cleanOwnCluster removes what the demo put into a cluster that outlives it.
func (d *demo) cleanOwnCluster() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for _, args := range [][]string{
		{"delete", "namespaces", "--wait=false", "-l", workload.LabelTarget + "=" + d.target.Key()},
		{"delete", "--ignore-not-found", "--wait=false", "-f", d.file("syncer.yaml")},
	} {
		if err := d.cluster.show(ctx, args...); err != nil {
			fmt.Fprintln(os.Stderr, "Run that again once the cluster answers:", err)
		}
	}
}
