//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/proxy"
	"github.com/syncer/syncer/test/framework/servers"
)

func dnsAwaitDeployment(t *testing.T, target *framework.Target, name string) (deployment *appsv1.Deployment) {
	t.Helper()
	framework.Eventually(t, "the resolver is deployed", func() (err error) {
		deployment, err = target.Cluster.Kube.AppsV1().Deployments(target.Namespace()).Get(t.Context(), name, metav1.GetOptions{})
		return err
	})
	return deployment
}

// dnsStartResolver runs a resolver with its pod's arguments and ServiceAccount, on a loopback address of its own.
// It returns a function that says where a workspace's Service leads.
func dnsStartResolver(t *testing.T, env *framework.Env, target *framework.Target, name string) func(*framework.Workspace) string {
	pod := dnsAwaitDeployment(t, target, name).Spec.Template.Spec
	token, err := env.Cluster.Kube.CoreV1().ServiceAccounts(target.Namespace()).CreateToken(
		t.Context(), pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	framework.Must(t, err)
	client := env.NewClient(servers.Access{URL: env.Cluster.Access.URL, CA: env.Cluster.Access.CA, Token: token.Status.Token})
	host := fmt.Sprintf("127.%d.%d.%d", 1+rand.IntN(250), rand.IntN(250), 1+rand.IntN(250))
	forTest := "--linger=0s"
	if name != target.Resolver() {
		forTest = "--api-listen-address=" + host + ":0"
	}
	resolver, err := process.Start(process.Config{
		Path: framework.SyncerProgram(),
		Args: append(pod.Containers[0].Args,
			"--kubeconfig="+client.Kubeconfig, "--listen-address="+host+":5353", forTest, "--upstream="+dnsStartClusterServer(t, env.Cluster)),
		Env: []string{"NAMESPACE=" + target.Namespace()},
		Log: filepath.Join(env.Dir, name+".log"),
	})
	framework.Must(t, err)
	t.Cleanup(func() {
		if err := resolver.Terminate(10 * time.Second); err != nil {
			t.Errorf("stopping the resolver: %v", err)
		}
	})
	return func(tenant *framework.Workspace) string {
		own := place{t, env.Cluster.Client, target.Namespace()}
		own.await(services, target.DNSID(tenant.Cluster), "{.spec.selector.app}", name)
		return host + ":" + own.awaitText(services, target.DNSID(tenant.Cluster), "{.spec.ports[0].targetPort}", "")
	}
}

// dnsAwaitAnswer wants an address or NXDOMAIN for SERVICE.NAMESPACE, over both protocols.
func dnsAwaitAnswer(t *testing.T, resolver, name, want string) {
	t.Helper()
	for _, network := range []string{"udp", "tcp"} {
		framework.Eventually(t, fmt.Sprintf("%s is %s over %s", name, want, network), func() error {
			reply, _, err := (&dns.Client{Net: network}).Exchange(new(dns.Msg).SetQuestion(name+".svc.cluster.local.", dns.TypeA), resolver)
			if err != nil {
				return err
			}
			got := dns.RcodeToString[reply.Rcode]
			if len(reply.Answer) > 0 {
				got = dns.Field(reply.Answer[0], 1)
			}
			if got != want {
				return fmt.Errorf("got %s", got)
			}
			return nil
		})
	}
}

func dnsAwaitClusterIP(t *testing.T, cluster *framework.Cluster, namespace, name string) string {
	t.Helper()
	var service *corev1.Service
	framework.Eventually(t, "the Service "+name+" exists", func() (err error) {
		service, err = cluster.Kube.CoreV1().Services(namespace).Get(t.Context(), name, metav1.GetOptions{})
		return err
	})
	return service.Spec.ClusterIP
}

// dnsAddService makes a Service db in a new namespace, and returns its copy's address.
func dnsAddService(t *testing.T, target *framework.Target, tenant *framework.Workspace, namespace string) string {
	t.Helper()
	tenant.Kubectl("create", "namespace", namespace)
	tenant.Kubectl("create", "service", "clusterip", "db", "--tcp=5432", "--namespace="+namespace)
	return dnsAwaitClusterIP(t, target.Cluster, target.DownstreamNamespace(tenant, namespace), "db")
}

// dnsHandOver takes a tenant from a pod of its own to the shared resolver. Its policy must allow that by then.
func dnsHandOver(t *testing.T, env *framework.Env, target *framework.Target, syncer *framework.Syncer, tenant *framework.Workspace) {
	name := dnsAwaitDeployment(t, target, target.DNSID(tenant.Cluster)).Name
	own, down := place{t, env.Cluster.Client, target.Namespace()}, place{t, env.Cluster.Client, target.DownstreamNamespace(tenant, "shop")}
	const allowed = "{.spec.egress..podSelector.matchLabels.app}"
	if !env.IsV011() {
		place{t, tenant.Client, "shop"}.create(policiesAPI,
			`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: dns}, spec: {podSelector: {}, egress: [{ports: [{port: 53, protocol: UDP}]}]}}`)
		down.await(policiesAPI, "dns", allowed, name)
	}
	syncer.Options.Flags = nil
	syncer.Restart()
	own.await(services, name, "{.spec.selector.app}", target.Resolver())
	if !env.IsV011() {
		down.require(policiesAPI, "dns", allowed, name+" "+target.Resolver())
		down.await(policiesAPI, "dns", allowed, target.Resolver())
	}
	own.awaitGone(deployments, name)
}

func TestEachWorkspaceResolvesOnlyItsOwnServices(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		options := framework.TargetOptions{Lean: true}
		if !env.IsV011() {
			options.Resources = []string{"networkpolicies"}
		}
		target := env.Register(options)
		syncer := target.StartSyncer(framework.SyncerOptions{Flags: []string{"--shared-dns=false"}})
		alice, bob := env.NewTenant(), env.NewTenant()
		aliceDB, bobDB := dnsAddService(t, target, alice, "shop"), dnsAddService(t, target, bob, "shop")

		alice.Kubectl("create", "deployment", "web", "--image=example.com/web", "--namespace=shop")
		dnsHandOver(t, env, target, syncer, alice)
		resolverOf := dnsStartResolver(t, env, target, target.Resolver())
		resolver := resolverOf(alice)
		nameserver := dnsAwaitClusterIP(t, env.Cluster, target.Namespace(), target.DNSID(alice.Cluster))
		apiAwaitField(t, env.Cluster.Client, target.DownstreamNamespace(alice, "shop"), "deployment/web",
			"{..dnsConfig.nameservers[0]} {..dnsConfig.searches[0]}", nameserver+" shop.svc.cluster.local")
		dnsAwaitAnswer(t, resolver, "db.shop", aliceDB)
		dnsAwaitAnswer(t, resolver, "db."+target.DownstreamNamespace(bob, "shop"), "NXDOMAIN")
		dnsAwaitAnswer(t, resolver, "kubernetes.default", nameserver)
		dnsAwaitAnswer(t, resolver, "db.later", dnsAddService(t, target, alice, "later"))

		if objects := env.Cluster.Kubectl("get", "services,deployments", "-n", target.Namespace()); strings.Contains(objects, target.DNSID(bob.Cluster)) {
			t.Errorf("a workspace without pods has a resolver:\n%s", objects)
		}
		bob.Kubectl("create", "deployment", "web", "--image=example.com/web", "--namespace=shop")
		dnsAwaitAnswer(t, resolverOf(bob), "db.shop", bobDB)
		if running := env.Cluster.Kubectl("get", "deployments", "-n", target.Namespace()); strings.Contains(running, "kcp-dns-") {
			t.Errorf("a workspace has a pod of its own:\n%s", running)
		}
	})
}

func TestResolverIsRestrictedRepairedAndReleased(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{StockPlugin: env.IsV011(), Lean: !env.IsV011()})
		env.Cluster.Kubectl("label", "--overwrite", "namespace", target.Namespace(), "pod-security.kubernetes.io/enforce=restricted")
		syncer := target.StartSyncer(framework.SyncerOptions{Flags: []string{"--downstream-namespace-clean-delay=1s"}})
		tenant := env.NewTenant()
		tenant.Kubectl("create", "deployment", "web", "--image=example.com/web")
		name := target.DNSID(tenant.Cluster)
		// The stock manifest gives each workspace a pod.
		pod, replicas, ofWorkspace := target.Resolver(), "2", []string{"service/" + name, "configmap/" + name, "networkpolicy/" + name + "-port"}
		running := func() []string {
			return []string{"serviceaccount/" + pod, "role/" + pod, "rolebinding/" + pod, "deployment/" + pod}
		}
		if env.IsV011() {
			pod, replicas = name, "1"
			ofWorkspace = append(ofWorkspace[:2], running()...)
		}
		apiAwaitField(t, env.Cluster.Client, target.Namespace(), "deployment/"+pod, "{.status.readyReplicas}", replicas)
		address := dnsAwaitClusterIP(t, env.Cluster, target.Namespace(), name)

		all := slices.Concat([]string{"--namespace=" + target.Namespace()}, ofWorkspace)
		if !env.IsV011() {
			all = append(all, running()...)
		}
		allExist := func() error {
			_, err := env.Cluster.TryKubectl(append([]string{"get"}, all...)...)
			return err
		}
		framework.Eventually(t, "every object is there", allExist)
		env.Cluster.Kubectl(append([]string{"delete", "--wait=false"}, all...)...)
		framework.Eventually(t, "every object is back", allExist)
		if again := dnsAwaitClusterIP(t, env.Cluster, target.Namespace(), name); again != address {
			t.Errorf("the resolver moved from %s to %s", address, again)
		}

		// Now only the Deployment's copy has the address, as after the target was registered again.
		apiAwaitField(t, env.Cluster.Client, target.DownstreamNamespace(tenant, "default"), "deployment/web", "{..nameservers[0]}", address)
		syncer.Stop()
		env.Cluster.Kubectl(append([]string{"delete", "--namespace=" + target.Namespace()}, ofWorkspace...)...)
		syncer.Start()
		if again := dnsAwaitClusterIP(t, env.Cluster, target.Namespace(), name); again != address {
			t.Errorf("without its records the resolver moved from %s to %s", address, again)
		}

		env.Root().Kubectl("delete", "workspace", strings.TrimPrefix(tenant.Path, "root:"), "--wait=false")
		framework.Eventually(t, "the resolver is gone", func() error {
			if left := env.Cluster.Kubectl(append([]string{"get", "--namespace=" + target.Namespace(), "--ignore-not-found", "--output=name"}, ofWorkspace...)...); left != "" {
				return fmt.Errorf("left: %s", left)
			}
			return nil
		})
	})
}

func TestStockResolverIsAdoptedWithItsAddress(t *testing.T) {
	framework.OnV011(t, func(t *testing.T, env *framework.Env) {
		target := env.Register(framework.TargetOptions{StockPlugin: true, APIExports: []string{}, Resources: []string{"deployments.apps", "services"}})
		syncer := target.StartSyncer(framework.SyncerOptions{Stock: true})
		framework.Eventually(t, "the stock syncer's imports are exported", func() error {
			if resources := target.Get().Status.SyncedResources; len(resources) != 2 {
				return fmt.Errorf("the target has %+v", resources)
			}
			return nil
		})
		tenant := env.NewWorkspace()
		tenant.StockPlugin("bind", "compute", env.Location.Path, "--apiexports="+env.Location.Path+":kubernetes", "--timeout="+framework.Patience.String())
		db := dnsAddService(t, target, tenant, "shop")
		tenant.Kubectl("create", "deployment", "web", "--image=example.com/web", "--namespace=shop")
		stock := dnsAwaitDeployment(t, target, target.DNSID(tenant.Cluster))
		address := dnsAwaitClusterIP(t, env.Cluster, target.Namespace(), stock.Name)

		syncer.Kill()
		adopted := time.Now()
		syncer.Options = framework.SyncerOptions{Flags: []string{"--dns-image=example.com/syncer:ours"}}
		syncer.Start()
		apiAwaitField(t, env.Cluster.Client, target.Namespace(), "deployment/"+stock.Name, "{.metadata.uid} {..image}", string(stock.UID)+" example.com/syncer:ours")
		apiAwaitField(t, env.Cluster.Client, target.Namespace(), "service/"+stock.Name, "{.spec.clusterIP}", address)
		dnsAwaitAnswer(t, dnsStartResolver(t, env, target, stock.Name)(tenant), "db.shop", db)

		target.AwaitCondition(workload.ConditionAPIsImported, corev1.ConditionTrue, "")
		if writes := syncer.Upstream.Requests(proxy.Match{Since: adopted, Resource: "apiresourceimports", Writes: true}); len(writes) > 0 {
			t.Errorf("the stock imports were rewritten: %v", writes)
		}
	})
}
