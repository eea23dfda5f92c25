//go:build node

// Package node runs the syncer as a pod, and tenants' containers beside it, on a real node. `make test-node` runs it.
package node

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/servers"
	"github.com/syncer/syncer/test/tenanthooks"
)

func TestMain(m *testing.M) { os.Exit(framework.Main(m)) }

// Two builds of the syncer, and the tenants' application.
const firstImage, secondImage, probeImage = "localhost/kcp-syncer:first", "localhost/kcp-syncer:second", "localhost/kcp-syncer:probe"

// patience allows for an emulated processor.
const patience = 5 * time.Minute

// site is one cluster, and two tenants that run the same application on it.
type site struct {
	*testing.T
	env        *framework.Env
	target     *framework.Target
	alice, bob *tenant
	// gatewayFlags connect a target, and must be given again after a detach.
	gatewayFlags []string
}

// way is one of the ways to install the syncer.
type way struct {
	name    string
	install func(s *site, image string)
	// remove gets what detach has printed.
	remove func(s *site, report string)
}

// TestRealNode goes through an installation's life in each way. The second adopts what the first has left running.
func TestRealNode(t *testing.T) {
	archive := func(name string) string { return servers.Path("bin", "node", name+".tar") }
	s := &site{T: t, env: framework.NewNodeEnv(t, archive("probe"), archive("first"), archive("second"))}
	s.gatewayFlags = installGateway(t, s.env)
	s.target = s.env.Register(framework.TargetOptions{Flags: append([]string{"--syncer-image=" + firstImage}, s.gatewayFlags...)})
	s.awaitSyncer(firstImage)
	s.awaitResolver(firstImage)
	s.alice, s.bob = s.newTenant("alice", 30001), s.newTenant("bob", 30002)

	for _, way := range []way{{"manifest", applyManifest, deleteAsTold}, {"helm", installChart, uninstallChart}} {
		s.step(way.name, func(s *site) {
			pod := func() string { return s.copied(s.alice, "shop", "pods", "{.items[*].metadata.uid} {..nameservers}") }
			before := pod()
			way.install(s, firstImage)
			s.awaitSyncer(firstImage)
			s.step("smoke", func(s *site) {
				checkBasics(s)
				s.connected(s.bob)
				if now := pod(); now != before {
					s.Errorf("the pod and its resolver were %s, and are %s", before, now)
				}
			})
			if way.name == "manifest" {
				s.step("streams", checkStreams)
				s.step("policies", checkTenantsPolicies)
				s.step("webhooks", checkTenantsWebhooks)
				s.step("stall", checkStallKeepsTheLease)
				s.step("host network", checkDNSPolicies)
				s.step("resolver", checkResolver)
			}
			s.step("names", checkNames)
			s.step("exposure", checkExposure)
			s.step("token", checkReplacedToken)
			s.step("volume", func(s *site) { checkDataSurvives(s, way) })
		})
	}
}

// step lets the test go on after a failure, since a run takes long enough to want every result.
func (s *site) step(name string, run func(*site)) {
	s.Run(name, func(t *testing.T) {
		parent := s.T
		defer func() { s.T = parent }()
		s.T = t
		run(s)
	})
}

func applyManifest(s *site, image string) {
	s.env.Location.Plugin("sync", "west", "--syncer-image", image, "-o", s.target.ManifestFile)
	s.env.Cluster.Kubectl("apply", "-f", s.target.ManifestFile)
}

// setSyncerArg replaces the operator's own flags, and waits for the pods that have them.
func (s *site) setSyncerArg(arg string) {
	s.env.Location.Plugin("sync", "west", "--syncer-image", firstImage, "-o", s.target.ManifestFile, "--syncer-arg="+arg)
	s.env.Cluster.Kubectl("apply", "-f", s.target.ManifestFile)
	s.env.Cluster.Kubectl("rollout", "status", "deployment/"+s.target.SyncerID(), "-n", s.target.SyncerID())
	s.awaitSyncer(firstImage)
}

func deleteAsTold(s *site, report string) {
	s.env.Cluster.Kubectl(strings.Fields(regexp.MustCompile(`kubectl (delete .*)`).FindStringSubmatch(report)[1])...)
}

func installChart(s *site, image string) {
	values, credentials := filepath.Join(s.env.Dir, "west.yaml"), filepath.Join(s.env.Dir, "west.kubeconfig")
	sync := []string{"sync", "west", "--syncer-image", image, "--format", "helm", "-o", values, "--credentials-file", credentials}
	s.env.Location.Plugin(append(sync, s.gatewayFlags...)...)
	s.env.Cluster.Helm("upgrade", "--install", "west", servers.Path("deploy", "chart"), "-n", "kube-system", "-f", values, "--set-file", "kubeconfig="+credentials)
	s.target.Identity = s.target.Get().Identity()
}

func uninstallChart(s *site, _ string) { s.env.Cluster.Helm("uninstall", "west", "-n", "kube-system") }

// own returns a JSONPath of objects in the syncer's namespace.
func (s *site) own(objects, path string, flags ...string) string {
	return s.env.Cluster.Kubectl(append([]string{"get", objects, "-n", s.target.SyncerID(), "-o", "jsonpath=" + path}, flags...)...)
}

// awaitSyncer waits until two ready pods of that image are all that there is of the syncer, and its target is ready.
func (s *site) awaitSyncer(image string) {
	s.Helper()
	s.await("the syncer's pods", strings.Repeat(image+" true ", 2), func() string {
		return s.own("pods", "{range .items[*]}{.spec.containers[0].image} {.status.containerStatuses[0].ready} {end}", "-l", "app="+s.target.SyncerID())
	})
	s.target.AwaitCondition("Ready", "True", "")
}

// await waits until an answer is the wanted one.
func (s *site) await(what, want string, ask func() string) {
	s.Helper()
	framework.Within(s.T, patience, what+" is "+want, func() error {
		if got := ask(); got != want {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
}

// checkStallKeepsTheLease stops the whole node for longer than a busy one does.
func checkStallKeepsTheLease(s *site) {
	const renewal = "{.items[0].spec.renewTime}"
	leader := func() string { return s.own("leases", "{.items[0].spec.holderIdentity} {.items[0].spec.acquireTime}") }
	before, machine := leader(), s.env.Cluster.Server.Machine.Process()
	framework.Must(s, machine.Signal(syscall.SIGSTOP))
	time.Sleep(20 * time.Second)
	last := s.own("leases", renewal)
	framework.Must(s, machine.Signal(syscall.SIGCONT))
	s.await("the Lease's renewal", "true", func() string { return fmt.Sprint(s.own("leases", renewal) != last) })
	s.alice.Kubectl("create", "configmap", s.env.Unique("after-the-stall"), "-n", "shop")
	if now := leader(); now != before {
		s.Errorf("the Lease has passed from %s to %s", before, now)
	}
	if restarts := s.own("pods", "{..restartCount}"); strings.Trim(restarts, "0 ") != "" {
		s.Errorf("the syncer's and resolver's containers were restarted: %s", restarts)
	}
	if log := s.env.Cluster.Kubectl("logs", "-n", s.target.SyncerID(), "-l", "app="+s.target.SyncerID(), "--tail=-1"); strings.Contains(log, "no longer lists") {
		s.Errorf("the syncer took a view that had not loaded for a loss:\n%s", log)
	}
}

func checkDataSurvives(s *site, way way) {
	a, text := s.alice, s.env.Unique("data")
	if failure := a.ask("/write", "file", a.dataFile, "text", text); failure != "" {
		s.Fatal(failure)
	}
	claim := func() string { return s.copied(a, "shop", "pvc/data", "{.metadata.uid} {.status.phase}") }
	pod := func() string { return s.copied(a, "shop", "pods", "{.items[*].metadata.uid} {..restartCount}") }
	claimBefore, podBefore := claim(), pod()
	requireData := func(after string, samePod bool) {
		s.await("the data after "+after, text, func() string { return a.ask("/read", "file", a.dataFile) })
		if now := claim(); now != claimBefore {
			s.Fatalf("after %s the claim is %s, and was %s", after, now, claimBefore)
		}
		s.await("the number of pods", "1", func() string { return fmt.Sprint(len(strings.Fields(pod())) / 2) })
		if now := pod(); samePod != (now == podBefore) {
			s.Fatalf("after %s the pod is %s, and was %s", after, now, podBefore)
		}
		podBefore = pod()
	}

	a.Kubectl("rollout", "restart", "deployment/web", "-n", "shop")
	a.Kubectl("rollout", "status", "deployment/web", "-n", "shop")
	requireData("a rollout", false)

	requireNoFailure := s.streamQueries("an upgrade")
	way.install(s, secondImage)
	s.awaitSyncer(secondImage)
	s.awaitResolver(secondImage)
	requireNoFailure()
	checkBasics(s)
	requireData("an upgrade", true)

	way.remove(s, s.env.Location.Plugin("detach", "west", "--orphan"))
	requireData("a detach", true)
}

func checkTenantsWebhooks(s *site) {
	hooks := &tenanthooks.Scene{T: s.T, Env: s.env, Target: s.target, Owner: s.alice.Workspace, Other: s.bob.Workspace, Image: probeImage}
	hooks.Install()
	hooks.CheckInstalled()
	hooks.CheckBrokenAndUninstalled()
	s.bob.Kubectl("delete", "namespace", tenanthooks.Watched)
}
