//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestStaleViewsDeleteNothing(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, audit := newAuditedScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: hastySweep}})
		for i := range staleNamespaces {
			name := fmt.Sprint("ns-", i)
			s.up("").create(namespaces, namespaceYAML(name))
			s.up(name).create(deployments, deploymentYAML("web", 0))
			s.up(name).create(configMaps, configMapYAML("settings", "blue"))
		}
		requireSyncing(s)
		s.act("empty lists", emptyLists)
		s.act("a slow list", slowList)
		s.act("page two fails", pageTwoFails)
		s.act("an old list", oldList)
		s.act("events lost to 410", eventsLostToGone)
		s.act("a false deleted event", falseDeletedEvent)
		s.act("same name, new UID", func(s *scene) { sameNameNewUID(s, audit) })
		s.act("a namesake in the cluster", namesakeInTheCluster)
		s.act("a late delete", lateDelete)
		s.awaitQuiet()
	}, framework.EarlyStart)
}

const staleNamespaces = 3

// requireSyncing makes an edit in every namespace and waits for it.
func requireSyncing(s *scene) {
	s.t.Helper()
	value := s.env.Unique("v")
	for i := range staleNamespaces {
		up := s.up(fmt.Sprint("ns-", i))
		up.patch(deployments, "web", setImage(value))
		up.patch(configMaps, "settings", `{"data":{"key":"`+value+`"}}`)
	}
	for i := range staleNamespaces {
		down := s.down(fmt.Sprint("ns-", i))
		down.await(deployments, "web", imageField, value)
		down.await(configMaps, "settings", "{.data.key}", value)
	}
	s.syncer.AwaitReady()
}

// editList rewrites the items and metadata of a list.
func editList(edit func(items []json.RawMessage, meta *metav1.ListMeta) []json.RawMessage) proxy.Action {
	return proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
		var list struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		if json.Unmarshal(body, &list) != nil {
			return body
		}
		list.Items = edit(list.Items, &list.Metadata)
		edited, _ := json.Marshal(list) // It was decoded from JSON.
		return edited
	})
}

var noItems = editList(func([]json.RawMessage, *metav1.ListMeta) []json.RawMessage { return []json.RawMessage{} })

// outlastSweep gives a wrong deletion the time to happen.
func outlastSweep(s *scene, since time.Time) {
	s.t.Helper()
	framework.Consistently(s.t, 8*time.Second, "nothing is deleted", func() error {
		if deletes := s.syncer.Downstream.Requests(proxy.Match{Verb: "delete", Since: since}); len(deletes) > 0 {
			return fmt.Errorf("the syncer sent %v", deletes[0])
		}
		return nil
	})
}

func emptyLists(s *scene) {
	began := time.Now()
	lie := func(resource string, times int) *proxy.Fault {
		return s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Verb: "list", Resource: resource}, Action: noItems, Times: times})
	}
	s.syncer.Stop()
	lasting := []*proxy.Fault{lie("deployments", 0), lie("configmaps", 0)}
	s.syncer.Start()
	// Each live read that contradicts a list asks for another.
	for _, fault := range lasting {
		awaitFaultHits(s.t, fault, 3)
	}
	outlastSweep(s, began)
	for _, fault := range lasting {
		fault.Remove()
	}
	requireSyncing(s)

	s.syncer.Stop()
	defer lie("apibindings", 1).Remove()
	fault := lie("namespaces", 4)
	s.syncer.Start()
	awaitFaultHits(s.t, fault, 4)
	requireSyncing(s)

	s.syncer.Stop()
	before := s.down("ns-0").uids(deployments, configMaps)
	for _, resource := range []string{"deployments", "configmaps", "namespaces"} {
		defer s.syncer.Downstream.Add(proxy.Rule{Action: noItems, Times: 2, Match: proxy.Match{Verb: "list", Resource: resource, Namespace: proxy.None}}).Remove()
	}
	s.syncer.Start()
	requireSyncing(s)
	s.down("ns-0").requireSame(before, deployments, configMaps)
	s.requireNoDeletesSince(began)
}

// requestGate holds requests until it is opened.
type requestGate struct {
	opened chan struct{}
	open   func()
}

func newRequestGate(t *testing.T) requestGate {
	opened := make(chan struct{})
	g := requestGate{opened: opened, open: sync.OnceFunc(func() { close(opened) })}
	t.Cleanup(g.open)
	return g
}

func (g requestGate) hold(ctx context.Context, _ proxy.Request, forward func() *http.Response) *http.Response {
	select {
	case <-g.opened:
		return forward()
	case <-ctx.Done():
		return nil
	}
}

func slowList(s *scene) {
	began, gate := time.Now(), newRequestGate(s.t)
	s.syncer.Stop()
	fault := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Virtual: true, Verb: "list"}, Action: gate.hold})
	defer fault.Remove()
	s.syncer.Start()
	awaitFaultHits(s.t, fault, 1)
	outlastSweep(s, began)
	s.awaitUnready("deployments.apps")
	gate.open()
	requireSyncing(s)
}

func pageTwoFails(s *scene) {
	began := time.Now()
	s.syncer.Stop()
	lists := proxy.Match{Virtual: true, Verb: "list", Resource: "deployments"}
	first := s.syncer.Upstream.Add(proxy.Rule{Match: lists, Action: editList(func(items []json.RawMessage, meta *metav1.ListMeta) []json.RawMessage {
		meta.Continue = "page-two"
		return items[:1]
	})})
	lists.Where = func(r proxy.Request) bool { return r.Query.Has("continue") }
	s.syncer.Start()
	for _, code := range []int{500, 410} {
		second := s.syncer.Upstream.Add(proxy.Rule{Match: lists, Action: proxy.Status(code)})
		defer second.Remove()
		awaitFaultHits(s.t, second, 2)
	}
	s.awaitUnready("deployments.apps")
	outlastSweep(s, began)
	first.Remove()
	requireSyncing(s)
}

// oldList is what a lagging cache answers: an earlier state, from which the watch then catches up.
func oldList(s *scene) {
	began, lists := time.Now(), proxy.Match{Virtual: true, Verb: "list", Resource: "deployments"}
	recorded := make(chan []byte, 1)
	s.syncer.Upstream.Add(proxy.Rule{Match: lists, Times: 1, Action: proxy.Rewrite(func(_ proxy.Request, body []byte) []byte {
		recorded <- body
		return body
	})})
	framework.Eventually(s.t, "the syncer lists again", func() error {
		if len(recorded) == 0 {
			return fmt.Errorf("%d watches were cut", s.syncer.Upstream.CutWatches(proxy.Match{Resource: "deployments"}))
		}
		return nil
	})
	newer := s.syncedNow("ns-0", deployments, deploymentYAML("newer", 0))
	requireSyncing(s)

	s.syncer.Stop()
	hold := s.syncer.Upstream.HoldWatches(proxy.Match{Resource: "deployments"})
	fault := s.syncer.Upstream.Add(proxy.Rule{Match: lists, Times: 2, Action: proxy.Respond(200, string(<-recorded))})
	defer fault.Remove()
	s.syncer.Start()
	awaitFaultHits(s.t, fault, 1)
	outlastSweep(s, began)
	hold.Release()
	requireSyncing(s)
	s.down("ns-0").require(deployments, "newer", "{.metadata.uid}", string(newer.GetUID()))
}

// expireWatches ends the open watches as a server does whose history no longer reaches back to them.
func expireWatches(s *scene, p *proxy.Proxy, match proxy.Match) {
	status := apierrors.NewResourceExpired("too old resource version").Status()
	status.APIVersion, status.Kind = "v1", "Status"
	injectEvent(s, func() (int, error) { return p.Inject(match, watch.Error, &status) })
}

// injectEvent repeats an injection until a watch is there to take it.
func injectEvent(s *scene, inject func() (int, error)) {
	s.t.Helper()
	framework.Eventually(s.t, "a watch takes the event", func() error {
		n, err := inject()
		if err == nil && n == 0 {
			err = fmt.Errorf("none is open")
		}
		return err
	})
}

func eventsLostToGone(s *scene) {
	up, down := s.up("ns-0"), s.down("ns-0")
	s.syncedNow("ns-0", configMaps, configMapYAML("doomed", "blue"))
	watches := proxy.Match{Resource: "configmaps", Namespace: proxy.None}
	lose := func(p *proxy.Proxy, edit func()) {
		hold := p.HoldWatches(watches)
		defer hold.Release()
		edit()
		refused := watches
		refused.Verb = "watch"
		fault := p.Add(proxy.Rule{Match: refused, Action: proxy.Status(410), Times: 1})
		expireWatches(s, p, watches)
		awaitFaultHits(s.t, fault, 1)
	}
	lose(s.syncer.Upstream, func() {
		up.create(configMaps, configMapYAML("unseen", "blue"))
		up.delete(configMaps, "doomed")
	})
	down.awaitObject(configMaps, "unseen")
	down.awaitGone(configMaps, "doomed")
	up.awaitGone(configMaps, "doomed")
	lose(s.syncer.Downstream, func() { down.delete(configMaps, "unseen") })
	down.awaitObject(configMaps, "unseen")
}

func falseDeletedEvent(s *scene) {
	began := time.Now()
	source := s.up("ns-1").get(configMaps, "settings")
	injectEvent(s, func() (int, error) {
		return s.syncer.Upstream.Inject(proxy.Match{Resource: "configmaps"}, watch.Deleted, source)
	})
	outlastSweep(s, began)
	requireSyncing(s)
}

func sameNameNewUID(s *scene, audit *auditor) {
	up, down, watches := s.up("ns-2"), s.down("ns-2"), proxy.Match{Resource: "deployments"}
	s.syncedNow("ns-2", deployments, deploymentYAML("twice", 1))
	up.await(deployments, "twice", "{.status.readyReplicas}", "1")
	deleting := up.get(deployments, "twice")
	deleting.SetDeletionTimestamp(new(metav1.Now()))
	deleting.SetDeletionGracePeriodSeconds(new(int64(0)))

	hold := s.syncer.Upstream.HoldWatches(watches)
	audit.vanish(up, deployments, "twice")
	source := up.create(deployments, strings.ReplaceAll(deploymentYAML("twice", 0), "app: twice", "app: other"))
	// The old copy's status changes while the syncer still believes in the old source.
	statusWrites := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Name: "twice", Subresource: "status"}, Action: proxy.After(func(proxy.Request) {})})
	defer statusWrites.Remove()
	down.patch(deployments, "twice", `{"status":{"collisionCount":7}}`, "status")
	awaitFaultHits(s.t, statusWrites, 1)
	framework.Consistently(s.t, 2*time.Second, "the old status stays off the new source", up.has(deployments, "twice", "{.status.readyReplicas}{.status.collisionCount}", ""))
	hold.Release()

	copied := s.awaitCopyOf(deployments, source)
	up.await(deployments, "twice", "{.status.observedGeneration} {.status.readyReplicas}{.status.collisionCount}", "1 ")
	replayed := time.Now()
	injectEvent(s, func() (int, error) { return s.syncer.Upstream.Inject(watches, watch.Modified, deleting) })
	// The cache drops an event that is old, but believes a list.
	lists := proxy.Match{Virtual: true, Verb: "list", Resource: "deployments"}
	replay := s.syncer.Upstream.Add(proxy.Rule{Match: lists, Times: 1, Action: editList(func(items []json.RawMessage, _ *metav1.ListMeta) []json.RawMessage {
		old, _ := deleting.MarshalJSON() // It was decoded from JSON.
		return append(slices.DeleteFunc(items, func(item json.RawMessage) bool { return bytes.Contains(item, []byte(source.GetUID())) }), old)
	})})
	expireWatches(s, s.syncer.Upstream, watches)
	awaitFaultHits(s.t, replay, 1)
	outlastSweep(s, replayed)
	down.require(deployments, "twice", "{.metadata.uid} {.spec.selector.matchLabels.app}", string(copied.GetUID())+" other")
	up.require(deployments, "twice", "{.metadata.finalizers[*]}", s.target.Finalizer())
	up.patch(deployments, "twice", setImage("app:2"))
	down.await(deployments, "twice", imageField, "app:2")
}

// namesakeInTheCluster has somebody else's object take a copy's name, unseen by the syncer.
func namesakeInTheCluster(s *scene) {
	up, down := s.up("ns-0"), s.down("ns-0")
	s.syncedNow("ns-0", services, serviceYAML("taken", "ClusterIP"))
	gate := newRequestGate(s.t)
	fault := s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "delete", Name: "taken"}, Action: gate.hold})
	defer fault.Remove()
	up.delete(services, "taken")
	awaitFaultHits(s.t, fault, 1)
	down.delete(services, "taken")
	foreign := down.create(services, serviceYAML("taken", "ClusterIP"))
	gate.open()
	up.awaitGone(services, "taken")
	down.require(services, "taken", "{.metadata.uid}", string(foreign.GetUID()))
}

// lateDelete has a copy pass to a new source while the delete for the old one is on its way.
func lateDelete(s *scene) {
	if s.env.IsV011() {
		return // There the finalizer keeps the name until the copy is gone.
	}
	up, down, deletes := s.up("ns-0"), s.down("ns-0"), proxy.Match{Verb: "delete", Name: "inherited"}
	copied := s.syncedNow("ns-0", configMaps, configMapYAML("inherited", "old"))
	gate := newRequestGate(s.t)
	fault := s.syncer.Downstream.Add(proxy.Rule{Match: deletes, Action: gate.hold})
	defer fault.Remove()
	up.delete(configMaps, "inherited")
	awaitFaultHits(s.t, fault, 1)
	s.syncedNow("ns-0", configMaps, configMapYAML("inherited", "new"))
	gate.open()
	framework.Consistently(s.t, 3*time.Second, "the copy stays", down.has(configMaps, "inherited", "{.metadata.uid}", string(copied.GetUID())))
}

func TestHalfOpenConnectionsAreNoticed(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"HTTP/2.0", "HTTP/1.1"} {
		t.Run(strings.ReplaceAll(protocol, "/", ""), func(t *testing.T) {
			framework.OnAnyKCP(t, func(t *testing.T, env *framework.Env) {
				// A lost lease would start every watch anew, and hide whether the watches notice by themselves.
				options := framework.SyncerOptions{HTTP1: protocol == "HTTP/1.1", Flags: append([]string{"--leader-elect=false"}, hastySweep...)}
				s, _ := newAuditedScene(t, env, sceneOptions{noDeployments: true, syncer: options})
				up, down := s.up("default"), s.down("default")
				s.syncedNow("default", configMaps, configMapYAML("edited", "blue"))
				s.syncedNow("default", configMaps, configMapYAML("lost", "blue"))
				s.syncer.AwaitReady()
				if got := s.syncer.Upstream.Requests(proxy.Match{Verb: "watch"})[0].Protocol; got != protocol {
					t.Fatalf("the syncer speaks %s", got)
				}

				began := time.Now()
				s.syncer.Upstream.HalfOpen()
				s.syncer.Downstream.HalfOpen()
				up.patch(configMaps, "edited", `{"data":{"key":"green"}}`)
				down.delete(configMaps, "lost")
				framework.Within(t, 2*framework.Patience, "both changes are acted on",
					allHold(down.has(configMaps, "edited", "{.data.key}", "green"), down.has(configMaps, "lost", "{.data.key}", "blue")))
				t.Logf("it took %s", time.Since(began).Round(time.Second))
				s.requireNoDeletes()
			}, framework.EarlyStart)
		})
	}
}
