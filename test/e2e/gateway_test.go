//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/syncer/syncer/internal/diagnose"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

// gatewayScene has two replicas, of which the first holds the tunnel. Both tenants run a Pod "same", and the first a Deployment "web".
// The simulated node has logs alone: test/node has the other streams, on real containers.
type gatewayScene struct {
	*scene
	gateway *servers.Gateway
	other   *framework.Workspace
}

const (
	samePod     = `{apiVersion: v1, kind: Pod, metadata: {name: same}, spec: {containers: [{name: app, image: "app:1"}]}}`
	sameLog     = "/api/v1/namespaces/default/pods/same/log"
	streamLimit = 3
)

func TestGatewayServesTenantsAndNobodyElse(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		gateway := env.StartGateway(2, fmt.Sprint("--max-streams-per-workspace=", streamLimit))
		s := newScene(t, env, sceneOptions{resources: []string{"pods", "replicasets"}, target: framework.TargetOptions{Flags: gateway.SyncFlags()}})
		other := s.newTenant()
		s.up("default").create(deployments, deploymentYAML("web", 1))
		for _, tenant := range []*framework.Workspace{s.tenant, other} {
			up := place{t, tenant.Client, "default"}
			up.create(pods, samePod)
			up.await(pods, "same", "{.status.phase}", "Running")
		}
		s.up("default").await(pods, s.up("default").awaitLabelled(pods, "app=web", 1)[0].GetName(), "{.status.phase}", "Running")

		for _, act := range []struct {
			name string
			run  func(gatewayScene)
		}{
			{"connect", connectGivesAContext}, {"any replica", anyReplicaReachesTheTarget}, {"reviews", anyReplicaGetsAVerdict},
			{"events", eventsAreTheClusters}, {"top", topShowsOwnPods},
			{"debug", debugKeepsTheRules}, {"rights", kcpDecidesWhoMay}, {"forged mirrors", mirrorsPickNothing}, {"paths", pathsLeadNowhereElse},
			{"tunnels", onlyItsSyncerGetsATunnel}, {"limit", streamsAreLimited}, {"restarts", tunnelComesBack}, {"a rogue gateway", syncerServesOnlyTenants},
		} {
			s.act(act.name, func(s *scene) { act.run(gatewayScene{s, gateway, other}) })
		}
		s.act("the chart", gatewayChartAgreesWithItsManifest)
		for _, token := range []string{env.KCP.Admin.Token, env.KCP.UserToken} {
			if strings.Contains(s.syncer.Log()+gatewayScene{s, gateway, other}.log(), token) {
				t.Error("a caller's token is in a log")
			}
		}
	}, framework.FullSchemas)
}

func (s gatewayScene) through(replica int, direct *framework.Client) *framework.Client {
	return s.env.NewClient(s.gateway.Through(replica, direct.Access))
}

func (s gatewayScene) log() (all string) {
	for _, replica := range s.gateway.Replicas {
		data, err := os.ReadFile(replica.Log)
		framework.Must(s.t, err)
		all += string(data)
	}
	return all
}

// open sends a path exactly as it is written, with headers as names and values in turn.
func open(t *testing.T, access servers.Access, method, path string, headers ...string) *http.Response {
	t.Helper()
	config := access.Config()
	config.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	framework.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, access.URL+path, nil)
	framework.Must(t, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Add(pair[0], pair[1])
	}
	response, err := transport.RoundTrip(request)
	framework.Must(t, err)
	return response
}

// ask returns the answer's code and body.
func ask(t *testing.T, access servers.Access, method, path string, headers ...string) string {
	t.Helper()
	response := open(t, access, method, path, headers...)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	framework.Must(t, err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func awaitAnswer(t *testing.T, access servers.Access, path, text string, headers ...string) {
	t.Helper()
	framework.Eventually(t, path+" answers "+text, func() error {
		if answer := ask(t, access, http.MethodGet, path, headers...); !strings.Contains(answer, text) {
			return errors.New(answer)
		}
		return nil
	})
}

// streamsSince returns what the syncer has asked of its cluster's pods and Services.
func (s gatewayScene) streamsSince(since time.Time) (paths []string) {
	for _, request := range s.syncer.Downstream.Requests(proxy.Match{Since: since, Where: func(r proxy.Request) bool { return r.Subresource != "" }}) {
		paths = append(paths, request.Path)
	}
	return paths
}

func connectGivesAContext(s gatewayScene) {
	tenant, url := s.env.NewClient(s.tenant.Access), s.gateway.Replicas[0].URL
	diagnosis{s.t, tenant, []string{"trace", "deploy/web"}}.finds(diagnose.Skipped, "logs", url, "connect")
	pluginSays(s.t, tenant, "bind "+s.env.Location.Path, url, "workload connect")
	pluginRefuses(s.t, s.env.NewWorkspace().Client, "connect", "binds no location that offers a gateway")
	pluginRefuses(s.t, tenant, "connect "+url, "--gateway-ca-file")
	pluginRefuses(s.t, tenant, "connect "+s.env.KCP.Admin.URL, "is no gateway")
	pluginRefuses(s.t, tenant, "connect --name=default", "--name")
	pluginSays(s.t, tenant, "connect", "Switched to context gateway", `use-context "default"`)
	tenant.StockPlugin("workspace", "root")
	tenant.StockPlugin("workspace", s.tenant.Name)
	diagnosis{s.t, tenant, []string{"doctor"}}.finds(diagnose.OK, "logs", "goes through a gateway")
	for _, what := range []string{"same", "deployment/web", "--selector=app=web"} {
		requireTexts(s.t, tenant.Kubectl("logs", what), servers.SimulatedLog)
	}

	watch, err := s.through(0, tenant).Kube.CoreV1().ConfigMaps("default").Watch(s.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=passed"})
	framework.Must(s.t, err)
	defer watch.Stop()
	tenant.Apply(configMapYAML("passed", "blue"))
	if added, ok := (<-watch.ResultChan()).Object.(*corev1.ConfigMap); !ok || added.Data["key"] != "blue" {
		s.t.Errorf("the watch gave %v", added)
	}

	operator := s.env.NewClient(s.env.Location.Access)
	pluginSays(s.t, operator, "connect "+url+" --gateway-ca-file="+s.gateway.CAFile)
	before, err := os.ReadFile(s.target.ManifestFile)
	framework.Must(s.t, err)
	if again := operator.Plugin("sync", "west", "--syncer-image=example.com/syncer:test", "-o", "-"); again != string(before) {
		s.t.Error("sync without flags, in a context that goes through the gateway, writes another manifest")
	}
}

func anyReplicaReachesTheTarget(s gatewayScene) {
	for replica, tenant := range []*framework.Workspace{s.tenant, s.other} {
		began := time.Now()
		log, err := s.through(replica, tenant.Client).Kube.CoreV1().Pods("default").GetLogs("same", &corev1.PodLogOptions{}).DoRaw(s.t.Context())
		framework.Must(s.t, err)
		requireTexts(s.t, string(log), servers.SimulatedLog)
		want := []string{"/api/v1/namespaces/" + s.downOf(tenant, "default").namespace + "/pods/same/log"}
		if got := s.streamsSince(began); !slices.Equal(got, want) {
			s.t.Errorf("the syncer asked for %v, want %v", got, want)
		}
	}
	framework.Eventually(s.t, "the stream through both replicas has one audit line", func() error {
		lines := slices.DeleteFunc(strings.Split(s.log(), "\n"), func(line string) bool { return !strings.Contains(line, s.other.Cluster) })
		if len(lines) != 1 {
			return fmt.Errorf("it has %q", lines)
		}
		requireTexts(s.t, lines[0], `user="admin"`, `namespace="default"`, `name="same"`, `kind="log"`, "code=200", "duration=")
		return nil
	})
	_, err := s.through(1, s.tenant.Client).Kube.CoreV1().Pods("default").GetLogs("same", &corev1.PodLogOptions{Container: "none"}).Stream(s.t.Context())
	requireTexts(s.t, fmt.Sprint(err), "container none is not valid for pod same")
}

func eventsAreTheClusters(s gatewayScene) {
	up, real := s.up("default"), s.down("default").namespace
	pod := up.awaitLabelled(pods, "app=web", 1)[0].GetName()
	up.create(schema.GroupVersionResource{Version: "v1", Resource: "events"},
		`{apiVersion: v1, kind: Event, metadata: {name: own}, involvedObject: {kind: ConfigMap, namespace: default, name: passed}, reason: OwnReason}`)
	for replica := range s.gateway.Replicas {
		tenant := s.through(replica, s.tenant.Client)
		for command, texts := range map[string][]string{
			"describe pod " + pod:                 {"Successfully assigned default/" + pod},
			"events --for=deployment/web":         {"ScalingReplicaSet"},
			"get events --all-namespaces -o wide": {"LAST SEEN", "OwnReason", "pod/same", "Created pod: " + pod},
		} {
			output := tenant.Kubectl(strings.Fields(command)...)
			if requireTexts(s.t, output, texts...); strings.Contains(output, real) || strings.Contains(command, "--for") && strings.Contains(output, "Scheduled") {
				s.t.Errorf("kubectl %s shows too much:\n%s", command, output)
			}
		}
	}
	if others := s.through(0, s.other.Client).Kubectl("get", "events"); strings.Contains(others, "web") {
		s.t.Errorf("the other tenant sees:\n%s", others)
	}
	if stored := s.tenant.Kubectl("get", "events", "-o", "name"); stored != "event/own\n" {
		s.t.Errorf("kcp stores %s", stored)
	}

	api := s.through(1, s.tenant.Client).Kube.CoreV1().Events("default")
	list, err := api.List(s.t.Context(), metav1.ListOptions{})
	framework.Must(s.t, err)
	watch, err := api.Watch(s.t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion, FieldSelector: "reason=Scheduled", TimeoutSeconds: new(int64(120))})
	framework.Must(s.t, err)
	defer watch.Stop()
	later := up.create(pods, strings.Replace(samePod, "same", "later", 1))
	if event, ok := (<-watch.ResultChan()).Object.(*corev1.Event); !ok || event.InvolvedObject.UID != later.GetUID() || event.ResourceVersion != list.ResourceVersion {
		s.t.Errorf("the watch gave %v", event)
	}
}

// podMetricsCRD has the cluster serve the API of metrics-server, which needs real kubelets.
const podMetricsCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: pods.metrics.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
  spec: {group: metrics.k8s.io, scope: Namespaced, names: {plural: pods, singular: podmetrics, kind: PodMetrics},
    versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func topShowsOwnPods(s gatewayScene) {
	tenant, usage := s.through(1, s.tenant.Client), schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "pods"}
	_, err := tenant.TryKubectl("top", "pod")
	requireTexts(s.t, fmt.Sprint(err), "install metrics-server")
	s.env.Cluster.Install(podMetricsCRD)
	defer s.env.Cluster.Kubectl("delete", "crd", "pods.metrics.k8s.io")
	use := func(p place, pod, cpu string) {
		p.create(usage, `{apiVersion: metrics.k8s.io/v1beta1, kind: PodMetrics, metadata: {name: `+pod+`}, window: 10s, containers: [{name: app, usage: {cpu: `+cpu+`}}]}`)
	}
	use(s.down("default"), "same", "123m")
	use(s.down("default"), "operators", "456m")
	use(s.downOf(s.other, "default"), "same", "789m")
	for _, command := range []string{"top pod", "top pod same", "top pod --all-namespaces"} {
		output := tenant.Kubectl(strings.Fields(command)...)
		if !strings.Contains(output, "123m") || strings.Count(output, "\n") != 2 || strings.Contains(output, "kcp-") {
			s.t.Errorf("kubectl %s gives:\n%s", command, output)
		}
	}
}

func debugKeepsTheRules(s gatewayScene) {
	tenant, up, down := s.through(1, s.tenant.Client), s.up("default"), s.down("default")
	for _, pod := range []string{"same", up.awaitLabelled(pods, "app=web", 1)[0].GetName()} {
		uid := down.get(pods, pod).GetUID()
		_, err := tenant.TryKubectl("debug", pod, "--image=tools", "--profile=sysadmin")
		requireTexts(s.t, fmt.Sprint(err), "violates PodSecurity")
		tenant.Kubectl("debug", pod, "--image=tools", "--container=tools", "--profile=baseline")
		down.require(pods, pod, `{.spec.ephemeralContainers[*].env[?(@.name=="KUBERNETES_SERVICE_HOST")].value}`, "127.0.0.1")
		up.await(pods, pod, "{.spec.ephemeralContainers[*].name}", "tools")
		_, err = tenant.TryKubectl("debug", pod, "--image=others", "--container=tools", "--profile=baseline")
		requireTexts(s.t, fmt.Sprint(err), "choose another name")
		if pod == "same" {
			up.annotate(pods, pod, "after=debug")
			down.await(pods, pod, "{.metadata.annotations.after} {.metadata.uid}", "debug "+string(uid))
		}
	}
}

func streamsAreLimited(s gatewayScene) {
	var followed []io.Closer
	framework.Eventually(s.t, "the workspace's streams are open", func() error {
		response := open(s.t, s.gateway.Through(len(followed)%2, s.tenant.Access), http.MethodGet, sameLog+"?follow=true")
		if line, _ := bufio.NewReader(response.Body).ReadString('\n'); !strings.Contains(line, servers.SimulatedLog) {
			return errors.Join(errors.New(line), response.Body.Close()) // The watch of an earlier act may be on its way out.
		}
		if followed = append(followed, response.Body); len(followed) < streamLimit {
			return errors.New("there are too few")
		}
		return nil
	})
	for replica := range s.gateway.Replicas {
		requireTexts(s.t, ask(s.t, s.gateway.Through(replica, s.tenant.Access), http.MethodGet, sameLog), "429", "3 streams open")
		requireTexts(s.t, ask(s.t, s.gateway.Through(replica, s.other.Access), http.MethodGet, sameLog), servers.SimulatedLog)
	}
	health := servers.Access{URL: s.gateway.Replicas[0].HealthURL}
	awaitAnswer(s.t, health, "/metrics", "kcp_gateway_streams 3\n")
	for _, log := range followed {
		log.Close()
	}
	awaitAnswer(s.t, health, "/metrics", "kcp_gateway_streams 0\n")
	framework.Eventually(s.t, "the cluster's streams have ended too", func() error {
		if left := s.syncer.Downstream.Requests(proxy.Match{Where: func(r proxy.Request) bool { return r.Subresource == "log" && r.Open }}); len(left) > 0 {
			return fmt.Errorf("%v", left)
		}
		return nil
	})
}

func tunnelComesBack(s gatewayScene) {
	far := s.gateway.Through(1, s.tenant.Access)
	near := s.env.NewClient(s.tenant.Access)
	pluginSays(s.t, near, "connect")
	followed := open(s.t, s.gateway.Through(0, s.tenant.Access), http.MethodGet, "/api/v1/namespaces/default/pods/later/log?follow=true")
	defer followed.Body.Close()
	watch, err := s.env.NewClient(far).Kube.CoreV1().Events("default").Watch(s.t.Context(),
		metav1.ListOptions{FieldSelector: "involvedObject.name=after", TimeoutSeconds: new(int64(300))})
	framework.Must(s.t, err)
	defer watch.Stop()

	framework.Must(s.t, s.gateway.Replicas[0].Process().Terminate(time.Minute))
	requireTexts(s.t, s.log(), `name="later" kind="log" code=200`)
	diagnosis{s.t, near, []string{"doctor"}}.finds(diagnose.Failed, "logs", "does not work")
	s.up("default").create(pods, strings.Replace(samePod, "same", "after", 1))
	s.target.AwaitCondition(workload.ConditionTunnelConnected, corev1.ConditionFalse, "connection refused")
	diagnosis{s.t, s.env.Location.Client, []string{"doctor"}}.finds(diagnose.Warning, "conditions", "TunnelConnected")
	requireTexts(s.t, ask(s.t, far, http.MethodGet, sameLog), "503", "not connected to the gateway")
	described := s.env.NewClient(far).Run(framework.Command{Path: servers.KubeTool("kubectl"), Args: []string{"get", "events"}})
	requireTexts(s.t, described.Stdout+described.Stderr, "OwnReason", "Warning: the cluster's Events are missing")
	s.syncedNow("default", configMaps, configMapYAML("meanwhile", "blue"))
	s.syncer.AwaitReady()

	certificate, err := s.gateway.NewCertificate()
	framework.Must(s.t, errors.Join(err, s.gateway.Start(s.t.Context())))
	awaitAnswer(s.t, far, sameLog, servers.SimulatedLog)
	if event, ok := (<-watch.ResultChan()).Object.(*corev1.Event); !ok {
		s.t.Errorf("a watch that outlasted the tunnel gave %v", event)
	}
	block, _ := pem.Decode(certificate)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.gateway.Authority.PEM)
	conn, err := tls.Dial("tcp", strings.TrimPrefix(s.gateway.Replicas[1].URL, "https://"), &tls.Config{RootCAs: roots})
	framework.Must(s.t, err)
	defer conn.Close()
	if !slices.Equal(conn.ConnectionState().PeerCertificates[0].Raw, block.Bytes) {
		s.t.Error("the replica that kept running serves its old certificate")
	}
	framework.Eventually(s.t, "the condition is gone", func() error {
		if c := s.target.Get().Condition(workload.ConditionTunnelConnected); c.Type != "" {
			return fmt.Errorf("%+v", c)
		}
		return nil
	})

	standby := s.target.StartSyncer(framework.SyncerOptions{})
	standby.AwaitReady()
	s.syncer.Stop()
	awaitAnswer(s.t, far, sameLog, servers.SimulatedLog)
	standby.Stop()
	s.syncer.Start()
	awaitAnswer(s.t, far, sameLog, servers.SimulatedLog)
}
