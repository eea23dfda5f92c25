//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/process"
	"github.com/syncer/syncer/test/framework/servers"
)

var buildExamples = sync.OnceValue(func() error {
	build := exec.Command("go", "build", "-o", "bin/examples/", "./examples/...")
	build.Dir = servers.Path()
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the samples: %w\n%s", err, output)
	}
	return nil
})

func readExample(t *testing.T, name string) string {
	data, err := os.ReadFile(servers.Path("examples", name))
	framework.Must(t, err)
	return string(data)
}

func startExample(s *scene, config process.Config) *process.Process {
	config.Log = filepath.Join(s.env.Dir, s.env.Unique("example")+".log")
	started, err := process.Start(config)
	framework.Must(s.t, err)
	s.t.Cleanup(func() {
		if started.Kill(); s.t.Failed() {
			s.t.Log(process.Tail(config.Log, 10))
		}
	})
	return started
}

func TestExamples(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		framework.Must(t, buildExamples())
		websites := schema.GroupVersionResource{Group: env.UniqueGroup(), Version: "v1", Resource: "websites"}
		env.Cluster.Install(strings.ReplaceAll(readExample(t, "websites/crd.yaml"), "samples.example.com", websites.Group))
		s := newLargeScene(t, env, sceneOptions{
			resources: []string{"statefulsets", websites.GroupResource().String()},
			// Pods must not go through the syncer's test proxy, whose certificate is not kcp's.
			target: framework.TargetOptions{Flags: []string{"--syncer-arg=--workload-server=" + env.KCP.Admin.URL}},
		})
		checks{"shop": checkShopExample, "greeter": checkGreeterExample, "websites": func(c check) { checkWebsitesExample(c, websites) }}.run(s)
	})
}

func checkShopExample(c check) {
	data := c.scene.down("data")
	provideVolume(data, "data-db-0")
	_, err := c.tenant.TryApply(readExample(c.t, "shop/shop.yaml"))
	framework.Must(c.t, err)
	c.kubectl("rollout status deployment/web --timeout=2m")
	c.kubectl("rollout status statefulset/db --timeout=2m --namespace=data")
	web, db := asTyped[corev1.Pod](c.t, c.down.awaitLabelled(pods, "app=web", 2)[0].Object), asTyped[corev1.Pod](c.t, data.get(pods, "db-0").Object)
	if password := awaitContainerView(data, db, db.Spec.Containers[0]).env["POSTGRES_PASSWORD"]; password != "change-me" {
		c.t.Errorf("the database's password is %q", password)
	}

	address := dnsAwaitClusterIP(c.t, c.env.Cluster, c.target.Namespace(), c.target.DNSID(c.tenant.Cluster))
	if got := web.Spec.DNSConfig.Nameservers; web.Spec.DNSPolicy != corev1.DNSNone || len(got) != 1 || got[0] != address {
		c.t.Fatalf("the pod asks %v, not its workspace's resolver at %s", got, address)
	}
	resolver := dnsStartResolver(c.t, c.env, c.target, c.target.Resolver())(c.tenant)
	webAddress := dnsAwaitClusterIP(c.t, c.env.Cluster, c.down.namespace, "web")
	for _, query := range []struct {
		name   string
		record uint16
		want   string
	}{
		{awaitContainerView(c.down, web, web.Spec.Containers[0]).env["ADMINER_DEFAULT_SERVER"], dns.TypeA, db.Status.PodIP},
		{"db.data", dns.TypeA, db.Status.PodIP},
		{"DB-0.db.Data.svc", dns.TypeA, db.Status.PodIP},
		{"web", dns.TypeA, webAddress},
		{"web", dns.TypeAAAA, dnsAsIPv6(webAddress).String()},
		{"_postgres._tcp.db.data", dns.TypeSRV, "0 0 5432 db-0.db.data.svc.cluster.local."},
		{"_http._tcp.web", dns.TypeSRV, "0 0 80 web.shop.svc.cluster.local."},
		{dnsOutsideName, dns.TypeA, dnsOutsideAddress},
		{"db", dns.TypeA, ""},
		{c.target.DNSID(c.tenant.Cluster) + "." + c.target.Namespace(), dns.TypeA, ""},
	} {
		for _, network := range []string{"udp", "tcp"} {
			framework.Eventually(c.t, fmt.Sprint(query, " over ", network), func() error {
				got, err := lookUpAsPod(web, &dns.Client{Net: network}, resolver, query.name, query.record)
				if err == nil && got != query.want {
					err = fmt.Errorf("the answer is %q", got)
				}
				return err
			})
		}
	}
}

// lookUpAsPod goes through a pod's search list as its C library would, and returns the data of the first answer.
func lookUpAsPod(pod corev1.Pod, client *dns.Client, resolver, name string, record uint16) (string, error) {
	config := dns.ClientConfig{Search: pod.Spec.DNSConfig.Searches}
	if _, err := fmt.Sscan(*pod.Spec.DNSConfig.Options[0].Value, &config.Ndots); err != nil {
		return "", err
	}
	for _, candidate := range config.NameList(name) {
		reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(candidate, record), resolver)
		switch {
		case err != nil:
			return "", err
		case reply.Rcode == dns.RcodeNameError:
		case len(reply.Answer) == 0 || !strings.EqualFold(reply.Answer[0].Header().Name, candidate):
			return "", fmt.Errorf("the reply is %v", reply)
		default:
			return strings.TrimPrefix(reply.Answer[0].String(), reply.Answer[0].Header().String()), nil
		}
	}
	return "", nil
}

// runAsContainer runs a sample with a container's environment and, in a mount namespace of its own, its files under /var/run.
func runAsContainer(s *scene, program string, view containerView) *process.Process {
	root := s.t.TempDir()
	for name, content := range view.files {
		framework.Must(s.t, os.MkdirAll(filepath.Dir(root+name), 0o700))
		framework.Must(s.t, os.WriteFile(root+name, []byte(content), 0o600))
	}
	unshare, err := exec.LookPath("unshare")
	framework.Must(s.t, err)
	args := []string{"--user", "--map-root-user", "--mount", "sh", "-c", `mount --bind "$0" /var/run && exec env -i "$@"`, root + "/var/run"}
	for name, value := range view.env {
		args = append(args, name+"="+value)
	}
	return startExample(s, process.Config{Path: unshare, Args: append(args, servers.Path("bin", "examples", program)), Env: []string{"PATH=" + os.Getenv("PATH")}})
}

func checkGreeterExample(c check) {
	c.apply(readExample(c.t, "greeter/greeter.yaml"))
	pod := asTyped[corev1.Pod](c.t, c.down.awaitLabelled(pods, "app=greeter", 1)[0].Object)
	view := awaitContainerView(c.down, pod, pod.Spec.Containers[0])
	greeter := runAsContainer(c.scene, "greeter", view)
	c.up.await(configMaps, "first", "{.data.greeting}", "Hello, world!")
	oldToken := view.files[accountDirectory+"/token"]
	requireWorkspaceToken(c, oldToken, "greeter")
	greeter.Kill()

	for _, secret := range c.up.list(secrets) {
		if secret.GetAnnotations()[corev1.ServiceAccountNameKey] == "greeter" {
			c.up.delete(secrets, secret.GetName())
		}
	}
	// kcp v0.11 gives the new token's Secret a new name, which rolls the pod.
	if c.env.IsV011() {
		c.down.awaitGone(pods, pod.Name)
		pod = asTyped[corev1.Pod](c.t, c.down.awaitLabelled(pods, "app=greeter", 1)[0].Object)
	}
	framework.Eventually(c.t, "the pod's volume has the new token", func() error {
		if view = awaitContainerView(c.down, pod, pod.Spec.Containers[0]); view.files[accountDirectory+"/token"] == oldToken {
			return fmt.Errorf("pod %s has the old one", pod.Name)
		}
		return nil
	})
	c.down.require(pods, pod.Name, "{.metadata.uid}{.metadata.deletionTimestamp}", string(pod.UID))
	runAsContainer(c.scene, "greeter", view)
	c.up.patch(configMaps, "first", `{"data":{"name":"again"}}`)
	c.up.await(configMaps, "first", "{.data.greeting}", "Hello, again!")
}

func checkWebsitesExample(c check, websites schema.GroupVersionResource) {
	startExample(c.scene, process.Config{
		Path: servers.Path("bin", "examples", "websites"), Args: []string{"--group=" + websites.Group}, Env: []string{"KUBECONFIG=" + c.env.Cluster.Kubeconfig},
	})
	c.up.awaitAPI(websites)
	c.apply(strings.ReplaceAll(readExample(c.t, "websites/website.yaml"), "samples.example.com", websites.Group))
	c.kubectl("wait website/blog --for=jsonpath={.status.readyReplicas}=2 --timeout=2m")
	c.up.patch(websites, "blog", `{"spec":{"replicas":3}}`)
	c.up.await(websites, "blog", "{.status.readyReplicas} {.status.observedGeneration}", "3 2")
	c.up.delete(websites, "blog")
	c.up.awaitGone(websites, "blog")
	c.down.awaitGone(deployments, "website-blog")
}
