//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

const (
	leaderSeries = "kcp_syncer_leader"
	// shortLease is for a test that waits for a lease to run out.
	shortLease = "--lease-duration=15s"
)

func TestTwoReplicasTakeTurns(t *testing.T) {
	framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
		options := framework.SyncerOptions{Flags: []string{shortLease}}
		s := newScene(t, env, sceneOptions{noDeployments: true, syncer: options})
		copied := s.syncedNow("default", configMaps, configMapYAML("settings", "blue"))
		first, second := s.syncer, s.target.StartSyncer(options)
		s.act("one stands by", func(s *scene) {
			second.AwaitReady()
			requireLeader(s, first)
			if requests := second.Upstream.Requests(proxy.Match{}); len(requests) > 0 {
				s.t.Errorf("the standby sent %v", requests[0])
			}
			requireNoWritesBy(s, second, time.Time{})
		})
		s.act("a stopped leader hands over", func(s *scene) {
			stopped := time.Now()
			first.Stop()
			// A lease that was given up, unlike one that ran out, is free at the next look.
			if holder := leaseHolder(s); strings.Contains(holder, first.Pod.Name) {
				s.t.Errorf("the lease is still held by %s", holder)
			}
			requireLeader(s, second)
			s.t.Logf("syncing resumed after %s", time.Since(stopped).Round(100*time.Millisecond))
		})
		s.act("a killed leader is replaced", func(s *scene) {
			first.Start()
			first.AwaitReady()
			killed, placer := time.Now(), locationLeaseHolder(s)
			second.Kill()
			requireLeader(s, first)
			if now := locationLeaseHolder(s); now != placer {
				s.t.Errorf("placing had to wait for the location's lease to pass from %s to %s", placer, now)
			}
			s.t.Logf("syncing resumed after %s", time.Since(killed).Round(100*time.Millisecond))
			second.Start()
			second.AwaitReady()
		})
		s.act("a frozen leader wakes to write nothing", func(s *scene) {
			framework.Must(s.t, first.Process().Signal(syscall.SIGSTOP))
			// These events wait in its sockets, and are the first thing that it sees.
			for i := range 20 {
				s.up("default").create(configMaps, configMapYAML(fmt.Sprint("waiting-", i), "blue"))
			}
			requireLeader(s, second)
			woken := time.Now()
			framework.Must(s.t, first.Process().Signal(syscall.SIGCONT))
			awaitSample(s.t, first, leaderSeries, 0)
			requireLeader(s, second)
			requireNoWritesBy(s, first, woken)
		})
		s.act("a leader cut off from its lease writes nothing", func(s *scene) {
			fault := second.Downstream.Add(proxy.Rule{Match: proxy.Match{Resource: "leases"}, Action: proxy.Status(503)})
			awaitSample(s.t, first, leaderSeries, 1)
			replaced := time.Now()
			requireLeader(s, first)
			if body, err := second.Readyz(); err == nil || !strings.Contains(body, "Lease") {
				s.t.Errorf("/readyz of the replica that is cut off says %q", body)
			}
			fault.Remove()
			second.AwaitReady()
			requireNoWritesBy(s, second, replaced)
		})
		s.down("default").require(configMaps, "settings", "{.metadata.uid}", string(copied.GetUID()))
	}, framework.EarlyStart)
}

// requireLeader waits until that replica leads, and has synced an edit and a new namespace.
func requireLeader(s *scene, replica *framework.Syncer) {
	s.t.Helper()
	name := s.env.Unique("ns")
	s.up("default").patch(configMaps, "settings", `{"data":{"key":"`+name+`"}}`)
	s.up("").create(namespaces, namespaceYAML(name))
	awaitSample(s.t, replica, leaderSeries, 1)
	s.down("default").await(configMaps, "settings", "{.data.key}", name)
	s.down(name).awaitObject(configMaps, "kcp-root-ca.crt")
}

func leaseHolder(s *scene) string {
	name := "syncer-" + strings.ToLower(s.target.Key())
	lease, err := s.target.Cluster.Kube.CoordinationV1().Leases(s.target.Namespace()).Get(s.t.Context(), name, metav1.GetOptions{})
	framework.Must(s.t, err)
	return *lease.Spec.HolderIdentity
}

func locationLeaseHolder(s *scene) string {
	if s.env.IsV011() {
		return ""
	}
	lease, err := s.env.Location.Kube.CoordinationV1().Leases("default").Get(s.t.Context(), "workload-location", metav1.GetOptions{})
	framework.Must(s.t, err)
	return *lease.Spec.HolderIdentity
}

// requireNoWritesBy counts heartbeats too. Only asking for the lease and about permissions is allowed.
func requireNoWritesBy(s *scene, replica *framework.Syncer, since time.Time) {
	s.t.Helper()
	writes := proxy.Match{Writes: true, Since: since}
	for _, request := range append(replica.Upstream.Requests(writes), replica.Downstream.Requests(writes)...) {
		if request.Resource != "selfsubjectaccessreviews" && (request.Resource != "leases" || request.Cluster != "") {
			s.t.Errorf("a replica without the lease sent %v", request)
		}
	}
}
