//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
	"github.com/syncer/syncer/test/tenanthooks/hookserver"
)

// teams is the worked example of docs/operations.md. Its scene is that of the cluster west and the team shop.
type teams struct {
	*scene
	east            *scene
	search, billing *framework.Workspace
	// blocks are the commands that have yet to run.
	blocks []string
}

func TestTeamsShareClusters(t *testing.T) {
	framework.OnCurrentKCP(t, func(t *testing.T, env *framework.Env) {
		all := followTheExample(t, env)
		var group sync.WaitGroup
		for name, run := range map[string]func(teams){
			"quota across namespaces": checkQuotaAcrossNamespaces, "room": checkRoom,
			"tenant's limits": func(all teams) { checkTenantsOwnLimits(all); checkSyncedLimits(all) },
			"names":           func(all teams) { checkSharedNames(all); checkDenialsStayLocal(all) },
		} {
			group.Go(func() {
				t.Run(name, func(t *testing.T) {
					own, s := all, *all.scene
					own.scene, s.t = &s, t
					run(own)
				})
			})
		}
		if group.Wait(); !t.Failed() {
			// What the cluster refuses is tried again, restart or not.
			for _, team := range []*framework.Workspace{all.tenant, all.search, all.billing} {
				team.Kubectl("delete", "deployments,services,persistentvolumeclaims", "--all", "--all-namespaces", "--cascade=foreground")
			}
			all.requireQuietRestart()
		}
	}, framework.EarlyStart)
}

// of returns the scene of another team.
func (all teams) of(team *framework.Workspace) *scene {
	s := *all.scene
	s.tenant = team
	return &s
}

func (all teams) setQuota(team *framework.Workspace, limits string) {
	pluginSays(all.t, all.env.Location.Client, "quota --for "+team.Path+" "+limits)
}

func followTheExample(t *testing.T, env *framework.Env) teams {
	all := teams{scene: &scene{t: t, env: env, tenant: env.NewWorkspace()}, search: env.NewWorkspace(), billing: env.NewWorkspace(), blocks: exampleBlocks(t)}
	small := env.NewPrivateCluster()
	place{t, small.Client, ""}.patch(corev1.SchemeGroupVersion.WithResource("nodes"), "simulated", `{"status":{"allocatable":{"cpu":"4"}}}`, "status")
	writeContexts(t, filepath.Join(env.Dir, "contexts"), map[string]*framework.Client{
		"compute": env.Location.Client, "west": env.Cluster.Client, "east": small.Client, "shop": all.tenant.Client, "search": all.search.Client, "billing": all.billing.Client,
	})

	all.runBlock()
	all.east = &scene{t: t, env: env}
	for name, s := range map[string]*scene{"west": all.scene, "east": all.east} {
		s.target = env.Registered(name, filepath.Join(env.Dir, name+".yaml"), map[string]*framework.Cluster{"west": env.Cluster, "east": small}[name])
		s.syncer = s.target.StartSyncer(framework.SyncerOptions{Flags: []string{shortLease}})
	}
	for _, s := range []*scene{all.scene, all.east} {
		s.syncer.AwaitReady()
		place{t, env.Location.Client, ""}.awaitText(workload.SyncTargets, s.target.Name, "{.status.capacity}", "cpu")
	}

	requireTexts(t, all.runBlock(), all.search.Path, "pods=10")
	all.runBlock()
	all.up("default").awaitText(deployments, "web", "{.status.conditions[*].message}", "exceeded quota")
	all.up("default").awaitLabelled(pods, "app=web", 6)
	all.up("").awaitText(namespaces, "default", annotationField(workload.AnnotationUsagePrefix+"west"), `"pods":"6","requests.cpu":"600m"`)
	requireTexts(t, all.runBlock(), "west pods 6 6", all.tenant.Path+" "+all.tenant.Cluster+" west 1 6 600m 384Mi 0 100% of pods", all.billing.Path+" "+all.billing.Cluster+" west 1 0")
	requireUsageShows(all)
	if all.runBlock(); len(all.blocks) > 0 {
		t.Fatalf("the example has more commands: %v", all.blocks)
	}
	return all
}

func exampleBlocks(t *testing.T) (blocks []string) {
	page, err := os.ReadFile(servers.Path("docs", "operations.md"))
	framework.Must(t, err)
	_, example, _ := strings.Cut(string(page), "## Example: three teams on two clusters")
	example, _, _ = strings.Cut(example, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(example, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func writeContexts(t *testing.T, file string, clients map[string]*framework.Client) {
	config := clientcmdapi.NewConfig()
	for name, client := range clients {
		config.Clusters[name] = &clientcmdapi.Cluster{Server: client.Access.URL, CertificateAuthorityData: client.Access.CA}
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: client.Access.Token}
		config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	}
	framework.Must(t, servers.WriteKubeconfig(config, file))
}

// runBlock runs the next commands of the example, and returns their output with white space collapsed.
func (all *teams) runBlock() string {
	all.t.Helper()
	script := strings.NewReplacer("root:compute", all.env.Location.Path, "root:shop", all.tenant.Path, "root:search", all.search.Path).Replace(all.blocks[0])
	all.blocks = all.blocks[1:]
	result := all.tenant.Run(framework.Command{
		Path: "sh", Args: []string{"-ec", `cd "$0"; PATH=$1:$PATH; ` + script, all.env.Dir, filepath.Dir(servers.KubeTool("kubectl"))},
		Env: []string{"KUBECONFIG=contexts", "IMAGE=example.com/syncer:test"},
	})
	framework.Must(all.t, result.Err)
	return strings.Join(strings.Fields(result.Stdout), " ")
}

func requireUsageShows(all teams) {
	var usage struct {
		Items []struct {
			Workspace string
			Requests  corev1.ResourceList
			Quota     struct{ Share float64 }
		}
	}
	framework.Must(all.t, json.Unmarshal([]byte(all.env.Location.Plugin("usage", "-o", "json")), &usage))
	for _, item := range usage.Items {
		if full := item.Requests.Pods().Value() == 6 && item.Quota.Share == 1; full != (item.Workspace == all.tenant.Path) || len(usage.Items) != 3 {
			all.t.Errorf("the usage is %+v", usage.Items)
		}
	}
	awaitSample(all.t, all.syncer, `kcp_syncer_workspaces{quota="full"}`, 1)
	all.down("").await(namespaces, all.down("default").namespace,
		`{.metadata.labels.workload\.kcp\.io/workspace} {.metadata.labels.workload\.kcp\.io/namespace} `+annotationField(workload.AnnotationPath),
		all.tenant.Cluster+" default "+all.tenant.Path)
}

// checkRoom has a team that may use only the small cluster, which the syncer's pods and one of the operator's have filled.
func checkRoom(all teams) {
	own := place{all.t, all.east.target.Cluster.Client, "default"}
	own.create(pods, workloadYAML("Pod", "big", `{containers: [{name: app, image: app, resources: {requests: {cpu: 3700m}}}]}`))
	place{all.t, all.env.Location.Client, ""}.await(workload.SyncTargets, "east", "{.status.capacity.cpu} {.status.allocatable.cpu}", "4 0")

	f := &fleet{t: all.t, env: all.env, tenant: all.env.NewTenant("--selector=name=east", "--timeout=4m")}
	f.await("default", "", "east has too little left of cpu")
	own.delete(pods, "big")
	f.await("default", "east", "")
}

func checkSharedNames(all teams) {
	ingresses := schema.GroupVersionResource{Group: "networking.k8s.io", Version: "v1", Resource: "ingresses"}
	ingress := func(name, host string) string {
		return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s}, spec: {rules: [{host: %q}]}}`, name, host)
	}
	first, second := newCheck(all.scene, "names"), newCheck(all.of(all.billing), "names")
	first.syncedNow("names", ingresses, ingress("site", "shop.example.com"))
	first.syncedNow("names", ingresses, ingress("more", "shop.example.com"))
	for name, host := range map[string]string{"same": "shop.example.com", "wide": "*.example.com"} {
		second.up.create(ingresses, ingress(name, host))
	}
	for _, name := range []string{"same", "wide"} {
		second.up.awaitText(ingresses, name, errorNote, "another workspace uses the host")
		framework.Must(all.t, second.down.lacks(ingresses, name)())
	}
	first.kubectl("delete ingress site more")
	second.down.awaitObject(ingresses, "same")

	second.kubectl("create service externalname thief --external-name=web." + first.down.namespace + ".svc.cluster.local")
	second.awaitError(services, "thief", "could lead to another tenant")
	second.kubectl("create service externalname fine --external-name=db.example.com")
	second.down.awaitObject(services, "fine")
	framework.Must(all.t, second.down.lacks(services, "thief")())
}

// checkDenialsStayLocal has a tenant's webhook deny our writes with the codes of a server in trouble.
func checkDenialsStayLocal(all teams) {
	noisy := all.of(all.env.NewTenant("--timeout=4m"))
	server := httptest.NewTLSServer(hookserver.Handler())
	defer server.Close()
	noisy.tenant.Apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: own}, webhooks: [{
  name: own.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: %q, caBundle: %s},
  rules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}]}]}`,
		server.URL+"/validate", base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	defer noisy.tenant.Kubectl("delete", "validatingwebhookconfiguration", "own")

	logs := all.syncer.Log() + all.east.syncer.Log()
	for _, code := range []int{http.StatusTooManyRequests, http.StatusUnauthorized} {
		made := 0
		framework.Eventually(all.t, fmt.Sprint("a write is denied with ", code), func() error {
			made++
			noisy.up("").create(namespaces, fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: n%[1]d-%[2]d, labels: {deny: "%[1]d"}}}`, code, made))
			denied := proxy.Match{Cluster: noisy.tenant.Cluster, Status: code}
			if len(all.syncer.Upstream.Requests(denied))+len(all.east.syncer.Upstream.Requests(denied)) < 3 {
				return errors.New("too few were")
			}
			return nil
		})
		quiet := newCheck(all.scene, fmt.Sprint("beside-", code))
		quiet.syncedNow(quiet.up.namespace, configMaps, configMapYAML("settings", "blue"))
	}
	const problem = `"Problem"`
	if now := all.syncer.Log() + all.east.syncer.Log(); strings.Count(now, problem) > strings.Count(logs, problem) {
		all.t.Errorf("a syncer took the denials for a fault of kcp's:\n%s", now)
	}
}
