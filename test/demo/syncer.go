package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework/launch"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

func (d *demo) register(ctx context.Context) error {
	// No pod could reach a kcp on loopback, so the syncer runs here and its Deployment stays empty.
	sync := []string{"kcp", "workload", "sync", targetName, "--syncer-image", d.image, "--replicas=0", "-o", d.file("syncer.yaml")}
	if err := d.location.show(ctx, append(sync, d.gateway.SyncFlags()...)...); err != nil {
		return err
	}
	text, err := d.location.output(ctx, "get", "synctarget", targetName, "-o", "json")
	if err != nil {
		return err
	}
	var target workload.SyncTarget
	if err := json.Unmarshal(text, &target); err != nil {
		return fmt.Errorf("reading the SyncTarget: %w", err)
	}
	d.target = target.Identity()
	if d.kubeconfig != "" {
		d.undo = append(d.undo, d.cleanOwnCluster)
	}
	return d.cluster.show(ctx, "apply", "-f", d.file("syncer.yaml"))
}

func (d *demo) startSyncer(ctx context.Context) error {
	data, err := os.ReadFile(d.file("syncer.yaml"))
	if err != nil {
		return err
	}
	if d.manifest, err = launch.ParseManifest(data); err != nil {
		return err
	}
	return d.runSyncer(ctx)
}

// followDeployment starts the syncer again when a new manifest gives it other arguments, as a rollout would. It returns when ctx ends.
func (d *demo) followDeployment(ctx context.Context) error {
	for running := &d.manifest.Deployment; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-d.syncer.Done():
			return fmt.Errorf("the syncer ended; see %s", d.file("syncer.log"))
		case <-time.After(3 * time.Second):
		}
		var applied appsv1.Deployment
		text, err := d.cluster.output(ctx, "get", "deployment", running.Name, "-n", running.Namespace, "-o", "json")
		if err != nil || json.Unmarshal(text, &applied) != nil ||
			slices.Equal(applied.Spec.Template.Spec.Containers[0].Args, running.Spec.Template.Spec.Containers[0].Args) {
			continue
		}
		fmt.Println("\n== Starting the syncer again, with its new arguments")
		*running = applied
		_ = d.syncer.Terminate(10 * time.Second) // It is gone either way.
		if err := d.runSyncer(ctx); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func (d *demo) runSyncer(ctx context.Context) error {
	manifest := d.manifest
	pod := launch.Pod{Name: "demo", UpstreamKubeconfig: d.file("syncer-kcp.kubeconfig"), DownstreamKubeconfig: d.file("syncer-cluster.kubeconfig")}
	if err := servers.WriteKubeconfig(manifest.Kubeconfig, pod.UpstreamKubeconfig); err != nil {
		return err
	}
	if err := d.writeAccountKubeconfig(ctx, manifest, pod.DownstreamKubeconfig); err != nil {
		return err
	}
	ports, err := process.FreePorts(1)
	if err != nil {
		return err
	}
	d.syncer, err = process.Start(process.Config{
		Path: servers.Path("bin", "syncer"), Args: append(manifest.Args(pod), "--listen-address=127.0.0.1:"+ports[0]),
		Env: manifest.Env(pod), Log: d.file("syncer.log"),
	})
	if err != nil {
		return err
	}
	d.undo = append(d.undo, func() { _ = d.syncer.Terminate(10 * time.Second) }) // It is gone either way.
	fmt.Printf("Its log is %s, and its metrics are at http://127.0.0.1:%s/metrics\n", d.file("syncer.log"), ports[0])
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	return d.syncer.Await(ctx, func(ctx context.Context) error {
		_, err := d.location.output(ctx, "wait", "synctarget/"+targetName, "--for=condition=Ready", "--timeout=3s")
		return err
	})
}

// writeAccountKubeconfig writes the cluster's kubeconfig with the syncer's ServiceAccount in place of the admin.
func (d *demo) writeAccountKubeconfig(ctx context.Context, manifest *launch.Manifest, file string) error {
	config, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: d.cluster.kubeconfig}).Load()
	if err != nil {
		return err
	}
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return err
	}
	admin, err := clientcmd.NewDefaultClientConfig(*config, nil).ClientConfig()
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return err
	}
	token, err := manifest.Token(ctx, client)
	if err != nil {
		return err
	}
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{"syncer": {Token: token}}
	config.Contexts[config.CurrentContext].AuthInfo = "syncer"
	return servers.WriteKubeconfig(config, file)
}
