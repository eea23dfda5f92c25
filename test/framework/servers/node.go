package servers

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/syncer/syncer/test/framework/process"
)

// ManualPod, as a label or annotation with the value "true", keeps the
// simulated node from writing a pod's status. Its deletion still finishes.
const ManualPod = "test.workload.kcp.io/manual"

const nodeName = "simulated"

// SimulatedLog is the log of every container on the simulated node.
const SimulatedLog = "No container runs here: this line is from the simulated node."

// BulkPod names the pods whose log is the Cluster's BulkLog, and whose ports lead to its BulkAddress. A benchmark supplies both.
const BulkPod = "bulk"

// streams has kwok answer for logs and port-forward. It gets no exec, which would run commands on this machine.
const streams = `
---
{apiVersion: kwok.x-k8s.io/v1alpha1, kind: ClusterLogs, metadata: {name: bulk}, spec: {selector: {matchNames: [%[1]s]}, logs: [{logsFile: %[2]q}]}}
---
{apiVersion: kwok.x-k8s.io/v1alpha1, kind: ClusterLogs, metadata: {name: others}, spec: {logs: [{logsFile: %[3]q, follow: true}]}}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: ClusterPortForward
metadata: {name: bulk}
spec: {selector: {matchNames: [%[1]s]}, forwards: [{target: {address: 127.0.0.1, port: %[4]s}}]}
`

//go:embed kwok.yaml
var kwokStages []byte

func (c *Cluster) startSimulatedNode(ctx context.Context) error {
	ports, err := process.FreePorts(2)
	if err != nil {
		return err
	}
	c.BulkLog, c.BulkAddress = c.creds.file("bulk.txt"), loopback+":"+ports[1]
	if err := writeFiles(c.dir, map[string][]byte{
		"kwok.yaml":     fmt.Appendf(slices.Clone(kwokStages), streams, BulkPod, c.BulkLog, c.creds.file("container.txt"), ports[1]),
		"container.txt": fmt.Appendf(nil, "%s stdout F %s\n", time.Now().UTC().Format(time.RFC3339Nano), SimulatedLog),
	}); err != nil {
		return err
	}
	if err := addNode(ctx, c.Admin); err != nil {
		return err
	}
	kwok := newKwok(c.creds, ports[0])
	kwok.ready, c.support = nodeReady(c.Admin, nodeName), append(c.support, kwok)
	return kwok.Start(ctx)
}

func newKwok(creds *credentials, port string) *Server {
	return &Server{config: process.Config{
		Path: Path("bin", "tools", "kwok", "kwok"),
		Args: []string{
			"--kubeconfig=" + creds.file("admin.kubeconfig"), "--config=" + creds.file("kwok.yaml"),
			"--manage-all-nodes", "--cidr=10.244.0.1/16", "--v=WARN",
			"--node-ip=" + loopback, "--node-port=" + port, "--server-address=" + loopback + ":" + port,
			"--tls-cert-file=" + creds.file("serving.crt"), "--tls-private-key-file=" + creds.file("serving.key"),
		},
		Env: []string{"HOME=" + creds.dir},
		Log: creds.file("kwok.log"),
	}}
}

// addNode creates the node, and the API server's Endpoints, which a loopback
// server cannot publish itself. Nothing connects to the addresses in them.
func addNode(ctx context.Context, admin Access) error {
	client, err := kubernetes.NewForConfig(admin.Config())
	if err != nil {
		return err
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("100k"), corev1.ResourceMemory: resource.MustParse("1Pi"),
		corev1.ResourcePods: resource.MustParse("100k"), corev1.ResourceEphemeralStorage: resource.MustParse("1Pi"),
	}
	_, err = client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: map[string]string{
			corev1.LabelHostname: nodeName, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		}},
		Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating the node: %w", err)
	}
	endpoints := `{"metadata":{"name":"kubernetes"},"subsets":[{"addresses":[{"ip":"10.243.0.1"}],"ports":[{"name":"https","port":6443}]}]}`
	return client.CoreV1().RESTClient().Post().Namespace("default").Resource("endpoints").Body([]byte(endpoints)).Do(ctx).Error()
}

func nodeReady(admin Access, name string) func(context.Context) error {
	return func(ctx context.Context) error {
		client, err := kubernetes.NewForConfig(admin.Config())
		if err != nil {
			return err
		}
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
				return nil
			}
		}
		return errors.New("the node is not ready")
	}
}
