//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/bench/report"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
)

const (
	// direct is the same request to the cluster or to kcp itself.
	direct contender = "direct"

	bulkBytes     = 64 << 20
	followedLogs  = 500
	plainRequests = 1000
	applies       = 25
	forwards      = 5
)

// podClient is a client, and the namespace of the pods as it names it.
type podClient struct {
	*framework.Client
	namespace string
}

func TestGateway(t *testing.T) {
	l := newLab(t, servers.Current)
	gateway := l.env.StartGateway(1, fmt.Sprint("--max-streams-per-workspace=", 2*followedLogs))
	target := l.env.Register(framework.TargetOptions{Flags: gateway.SyncFlags()})
	syncer := target.NewSyncer(framework.SyncerOptions{})
	syncer.BypassDownstreamProxy()
	syncer.Start()
	tenant := l.env.NewTenant()
	for _, pod := range []string{servers.BulkPod, "quiet"} {
		tenant.Kubectl("run", pod, "--image=app")
		tenant.Kubectl("wait", "pod/"+pod, "--for=condition=Ready", "--timeout=2m")
	}
	l.supplyBulk()
	through := podClient{l.env.NewClient(gateway.Through(0, tenant.Access)), "default"}
	sides := map[contender]podClient{ours: through, direct: {l.env.Cluster.Client, target.DownstreamNamespace(tenant, "default")}}
	l.settle()
	for range *rounds {
		l.timeStreams(logRate, 1, sides, func(s podClient) io.ReadCloser { return s.readLog(l) })
		l.timeStreams(forwardRate, forwards, sides, func(s podClient) io.ReadCloser { return l.readForwarded(s.webSocket(l)) })
		l.timeStreams(forwardRateSPDY, forwards, sides, func(s podClient) io.ReadCloser { return l.readForwarded(s.spdy(l)) })
		l.timePlainRequests(map[contender]*framework.Client{ours: through.Client, direct: tenant.Client})
		l.timeApplies(tenant.Client)
	}

	gateway.Stop() // So that its peak is of the logs alone.
	l.must(gateway.Start(t.Context()))
	framework.Eventually(t, "the tunnel is back", func() error { _, err := through.TryKubectl("logs", "quiet"); return err })
	for range followedLogs {
		log, err := through.Kube.CoreV1().Pods("default").GetLogs("quiet", &corev1.PodLogOptions{Follow: true}).Stream(t.Context())
		l.must(err)
		_, err = bufio.NewReader(log).ReadString('\n')
		l.must(err)
	}
	l.record(gatewayMemory, ours, float64(l.usage(gateway.Replicas[0].Process()).PeakMemory)/(1<<20), report.Measured)
}

// supplyBulk gives the simulated node a log of 256-byte lines, and a server behind the pod's ports.
func (l *lab) supplyBulk() {
	line := time.Now().UTC().Format(time.RFC3339Nano) + " stdout F " + strings.Repeat("x", 255) + "\n"
	l.must(os.WriteFile(l.env.Cluster.Server.BulkLog, bytes.Repeat([]byte(line), bulkBytes/256), 0o600))
	listener, err := net.Listen("tcp", l.env.Cluster.Server.BulkAddress)
	l.must(err)
	l.t.Cleanup(func() { listener.Close() })
	data := make([]byte, bulkBytes)
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) })) //nolint:errcheck // It ends with the listener.
}

// timeStreams lets the contenders take turns, and records the median rate of each.
func (l *lab) timeStreams(measure string, turns int, sides map[contender]podClient, open func(podClient) io.ReadCloser) {
	rates := map[contender][]float64{}
	for range turns {
		for who, side := range sides {
			rates[who] = append(rates[who], l.rate(func() io.ReadCloser { return open(side) }))
		}
	}
	for who, all := range rates {
		l.record(measure, who, report.Percentile(all, 50), report.Measured)
	}
}

// rate returns MiB a second.
func (l *lab) rate(open func() io.ReadCloser) float64 {
	began := time.Now()
	stream := open()
	defer stream.Close()
	if n, err := io.Copy(io.Discard, stream); n != bulkBytes || err != nil {
		l.t.Fatalf("read %d bytes of %d: %v", n, bulkBytes, err)
	}
	return bulkBytes / (1 << 20) / time.Since(began).Seconds()
}

func (s podClient) readLog(l *lab) io.ReadCloser {
	log, err := s.Kube.CoreV1().Pods(s.namespace).GetLogs(servers.BulkPod, &corev1.PodLogOptions{}).Stream(l.t.Context())
	l.must(err)
	return log
}

func (s podClient) forwardURL() *url.URL {
	return s.Kube.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Name(servers.BulkPod).SubResource("portforward").URL()
}

// webSocket is what kubectl uses from 1.31 on.
func (s podClient) webSocket(l *lab) httpstream.Dialer {
	dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(s.forwardURL(), s.Config)
	l.must(err)
	return dialer
}

func (s podClient) spdy(l *lab) httpstream.Dialer {
	transport, upgrader, err := spdy.RoundTripperFor(s.Config)
	l.must(err)
	return spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, s.forwardURL())
}

func (l *lab) readForwarded(dialer httpstream.Dialer) io.ReadCloser {
	ready := make(chan struct{})
	forwarder, err := portforward.NewOnAddressesForStreaming(dialer, []string{"127.0.0.1"}, []string{":80"}, l.t.Context().Done(), ready, io.Discard, io.Discard)
	l.must(err)
	failed := make(chan error, 1)
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-failed:
		l.t.Fatal(err)
	}
	ports, err := forwarder.GetPorts()
	l.must(err)
	response, err := http.Get(fmt.Sprint("http://127.0.0.1:", ports[0].Local))
	l.must(err)
	return response.Body
}

// timePlainRequests lets the contenders take turns, at reading a pod from kcp.
func (l *lab) timePlainRequests(clients map[contender]*framework.Client) {
	times := map[contender][]float64{}
	for range plainRequests {
		for who, client := range clients {
			began := time.Now()
			_, err := client.Kube.CoreV1().Pods("default").Get(l.t.Context(), "quiet", metav1.GetOptions{})
			times[who] = append(times[who], milliseconds(time.Since(began)))
			l.must(err)
		}
	}
	for who, all := range times {
		l.record(plainRequest, who, report.Percentile(all, 50), report.Measured)
	}
}

// timeApplies changes a Deployment. kcp does not ask the cluster about a write in the name of a syncer's field manager.
func (l *lab) timeApplies(tenant *framework.Client) {
	times := map[contender][]float64{}
	for i := range applies {
		for who, manager := range map[contender]string{ours: "bench", direct: workload.FieldManager} {
			body := fmt.Appendf(nil, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 0, minReadySeconds: %d,
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: app}]}}}}`, manager, i)
			began := time.Now()
			_, err := tenant.Kube.AppsV1().Deployments("default").Patch(l.t.Context(), manager, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: manager})
			times[who] = append(times[who], milliseconds(time.Since(began)))
			l.must(err)
			time.Sleep(150 * time.Millisecond) // Syncing the last one is no part of the next.
		}
	}
	for who, all := range times {
		l.record(judgedApply, who, report.Percentile(all, 50), report.Measured)
	}
}
