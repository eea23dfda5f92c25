//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/test/framework"
	"github.com/syncer/syncer/test/framework/proxy"
)

func TestAwkwardLifecycles(t *testing.T) {
	framework.ForEachKCP(t, func(t *testing.T, env *framework.Env) {
		s, audit := newAuditedScene(t, env, sceneOptions{syncer: framework.SyncerOptions{Flags: hastySweep}})
		s.syncedNow("default", configMaps, configMapYAML("settings", "blue"))
		s.act("the finalizer comes first", finalizerComesFirst)
		s.act("the finalizer goes last", finalizerGoesLast)
		s.act("the reply to a delete is lost", deleteReplyIsLost)
		s.act("already gone", alreadyGone)
		s.act("a missed delete", func(s *scene) { missedDelete(s, audit) })
		s.act("inherited markers", inheritedMarkers)
		s.act("status conflicts", statusConflicts)
		s.act("pause", pauseAndResume)
		s.act("keep", keepCopies)
		s.act("keep, at the last moment", keepAtTheLastMoment)
		s.requireQuietRestart()
	}, framework.EarlyStart)
}

func finalizerComesFirst(s *scene) {
	fault := s.syncer.Upstream.Add(proxy.Rule{Match: proxy.Match{Name: "first", Writes: true}, Action: proxy.Status(503)})
	source := s.up("default").create(services, serviceYAML("first", "ClusterIP"))
	awaitFaultHits(s.t, fault, 3)
	framework.Must(s.t, s.down("default").lacks(services, "first")())
	fault.Remove()
	s.awaitCopyOf(services, source)
}

func finalizerGoesLast(s *scene) {
	up, down := s.up("default"), s.down("default")
	s.syncedNow("default", services, serviceYAML("last", "ClusterIP"))
	up.patch(services, "last", `{"metadata":{"finalizers":["`+s.target.Finalizer()+`","example.com/tenant"]}}`)
	down.patch(services, "last", `{"metadata":{"finalizers":["example.com/cluster"]}}`)
	up.delete(services, "last")
	down.awaitText(services, "last", "{.metadata.deletionTimestamp}", "Z")
	framework.Consistently(s.t, 3*time.Second, "the source waits for its copy", up.has(services, "last", "{.metadata.finalizers[*]}", s.target.Finalizer()+" example.com/tenant"))
	up.awaitText(services, "last", syncError, "example.com/cluster")
	down.patch(services, "last", `{"metadata":{"finalizers":null}}`)
	up.await(services, "last", "{.metadata.finalizers[*]}", "example.com/tenant")
	up.patch(services, "last", `{"metadata":{"finalizers":null}}`)
}

func deleteReplyIsLost(s *scene) {
	s.syncedNow("default", services, serviceYAML("lost", "ClusterIP"))
	hold := s.syncer.Downstream.HoldWatches(proxy.Match{Resource: "services"})
	fault := s.syncer.Downstream.Add(proxy.Rule{Match: proxy.Match{Verb: "delete", Name: "lost"}, Action: proxy.DropReply(), Times: 1})
	s.up("default").delete(services, "lost")
	awaitFaultHits(s.t, fault, 1)
	s.down("default").awaitGone(services, "lost")
	hold.Release()
	s.up("default").awaitGone(services, "lost")
	framework.Must(s.t, s.down("default").lacks(services, "lost")())
}

func alreadyGone(s *scene) {
	s.up("").create(namespaces, namespaceYAML("gone"))
	up, down := s.up("gone"), s.down("gone")
	s.syncedNow("gone", services, serviceYAML("web", "ClusterIP"))
	s.syncedNow("gone", configMaps, configMapYAML("web", "blue"))
	s.syncer.Stop()
	s.down("").delete(namespaces, down.namespace)
	up.delete(services, "web")
	up.delete(configMaps, "web")
	s.down("").awaitGone(namespaces, down.namespace)
	started := time.Now()
	s.syncer.Start()
	up.awaitGone(services, "web")
	up.awaitGone(configMaps, "web")
	for _, write := range s.syncer.Downstream.Requests(proxy.Match{Writes: true, Name: "web", Since: started}) {
		s.t.Errorf("the syncer sent %v", write)
	}
}

func missedDelete(s *scene, audit *auditor) {
	s.up("").create(namespaces, namespaceYAML("missed"))
	up, down := s.up("missed"), s.down("missed")
	s.syncedNow("missed", services, serviceYAML("web", "ClusterIP"))
	s.syncedNow("missed", configMaps, configMapYAML("web", "blue"))
	others := s.down("default").uids(services, configMaps)
	s.syncer.Stop()
	audit.vanish(up, services, "web")
	s.up("").delete(namespaces, "missed")
	framework.Eventually(s.t, "the namespace is gone", func() error {
		for _, resource := range []schema.GroupVersionResource{configMaps, secrets} {
			for _, object := range up.list(resource) {
				// One that has gone meanwhile needs no patch.
				_, _ = up.api(resource).Patch(s.t.Context(), object.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			}
		}
		return s.up("").lacks(namespaces, "missed")()
	})
	s.syncer.Start()
	s.down("").awaitGone(namespaces, down.namespace)
	s.down("default").requireSame(others, services, configMaps)
}

// inheritedMarkers gives a copy's labels and annotations to objects that are no copies.
func inheritedMarkers(s *scene) {
	down := s.down("default")
	parent := s.syncedNow("default", deployments, deploymentYAML("parent", 1))
	s.up("default").await(deployments, "parent", "{.status.readyReplicas}", "1")
	began, logged := time.Now(), s.syncer.Log()
	markers, err := json.Marshal(metav1.ObjectMeta{Labels: parent.GetLabels(), Annotations: parent.GetAnnotations()})
	framework.Must(s.t, err)
	for name, metadata := range map[string]string{"parent": string(markers), "child": `{"labels":{"` + workload.LabelTarget + `":"` + s.target.Key() + `"}}`} {
		down.create(services, serviceYAML(name, "ClusterIP"))
		down.patch(services, name, `{"metadata":`+metadata+`}`)
	}
	before := down.uids(services, replicaSets)
	outlastSweep(s, began)
	s.syncer.Restart()
	s.syncer.AwaitReady()
	outlastSweep(s, began)
	down.requireSame(before, services, replicaSets)
	named := proxy.Match{Since: began, Resource: "services", Where: func(r proxy.Request) bool { return r.Name == "parent" || r.Name == "child" }}
	for _, request := range append(s.syncer.Upstream.Requests(named), s.syncer.Downstream.Requests(named)...) {
		s.t.Errorf("the syncer sent %v", request)
	}
	for _, line := range s.logLines(logged) {
		if strings.Contains(line, "default/parent") || strings.Contains(line, "default/child") {
			s.t.Errorf("the syncer logged %s", line)
		}
	}
}

func statusConflicts(s *scene) {
	up, down := s.up("default"), s.down("default")
	s.syncedNow("default", services, serviceYAML("busy", "LoadBalancer"))
	ctx, stop := context.WithCancel(s.t.Context())
	var editing sync.WaitGroup
	defer editing.Wait()
	defer stop()
	var edits []string
	editing.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"edit-%d":"made"}}}`, i)
			if _, err := up.api(services).Patch(ctx, "busy", types.MergePatchType, patch, metav1.PatchOptions{}); err == nil {
				edits = append(edits, fmt.Sprint("edit-", i))
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	down.awaitText(services, "busy", "{.metadata.labels}", "edit-")
	statusWrites := proxy.Match{Name: "busy", Subresource: "status"}
	fault := s.syncer.Upstream.Add(proxy.Rule{Match: statusWrites, Action: proxy.Status(409), Times: 5})
	down.patch(services, "busy", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}`, "status")
	up.await(services, "busy", "{.status.loadBalancer.ingress[0].ip}", "192.0.2.1")
	stop()
	editing.Wait()
	labels := up.get(services, "busy").GetLabels()
	for _, edit := range edits {
		if labels[edit] == "" {
			s.t.Errorf("label %s was lost", edit)
		}
	}
	down.awaitText(services, "busy", "{.metadata.labels}", edits[len(edits)-1])

	// With the editor gone, no event will prompt the retries.
	again := s.syncer.Upstream.Add(proxy.Rule{Match: statusWrites, Action: proxy.Status(409), Times: 5})
	down.patch(services, "busy", `{"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.2"}]}}}`, "status")
	up.await(services, "busy", "{.status.loadBalancer.ingress[0].ip}", "192.0.2.2")
	if fault.Hits() != 5 || again.Hits() != 5 {
		s.t.Errorf("%d and %d writes met a conflict, want 5 each time", fault.Hits(), again.Hits())
	}
}

func pauseAndResume(s *scene) {
	up, down := s.up("default"), s.down("default")
	s.syncedNow("default", deployments, deploymentYAML("paused", 0))
	up.patch(deployments, "paused", annotationPatch(workload.AnnotationPaused, " True"))
	up.patch(deployments, "paused", setImage("app:2"))
	s.syncedNow("default", deployments, deploymentYAML("after-the-pause", 0))
	down.patch(deployments, "paused", `{"spec":{"replicas":1}}`)
	up.await(deployments, "paused", "{.status.readyReplicas}", "1")
	s.syncer.Restart()
	s.syncer.AwaitReady()
	framework.Consistently(s.t, 3*time.Second, "the copy is left alone", down.has(deployments, "paused", imageField+" {.spec.replicas}", "app:1 1"))

	up.patch(deployments, "paused", annotationPatch(workload.AnnotationPaused, "false"))
	down.await(deployments, "paused", imageField+" {.spec.replicas}", "app:2 0")
	up.patch(deployments, "paused", annotationPatch(workload.AnnotationPaused, "true"))
	up.delete(deployments, "paused")
	up.awaitGone(deployments, "paused")
	framework.Must(s.t, down.lacks(deployments, "paused")())
}

func keepCopies(s *scene) {
	s.up("").create(namespaces, namespaceYAML("kept"))
	up, down := s.up("kept"), s.down("kept")
	copies := map[schema.GroupVersionResource]*unstructured.Unstructured{}
	for _, kind := range valuedKinds {
		copies[kind.resource] = s.syncedNow("kept", kind.resource, kind.manifest("kept"))
		s.syncedNow("kept", kind.resource, kind.manifest("dropped"))
		up.patch(kind.resource, "kept", annotationPatch(workload.AnnotationKeep, "true"))
	}
	s.up("").delete(namespaces, "kept")
	s.up("").awaitGone(namespaces, "kept")
	for resource := range copies {
		down.awaitGone(resource, "dropped")
	}
	down.awaitGone(configMaps, "kcp-root-ca.crt")
	s.awaitQuiet()
	restarted := time.Now()
	s.syncer.Restart()
	s.syncer.AwaitReady()
	outlastSweep(s, restarted)

	s.up("").create(namespaces, namespaceYAML("kept"))
	for _, kind := range valuedKinds {
		if adopted := s.syncedNow("kept", kind.resource, kind.manifest("kept")); adopted.GetUID() != copies[kind.resource].GetUID() {
			s.t.Errorf("a new source did not take over the kept copy of %s", kind.resource.Resource)
		}
		up.delete(kind.resource, "kept")
		down.awaitGone(kind.resource, "kept")
	}
}

// keepAtTheLastMoment deletes sources whose wish to keep has not reached their copies.
func keepAtTheLastMoment(s *scene) {
	up, down := s.up("default"), s.down("default")
	for _, kind := range valuedKinds {
		s.syncedNow("default", kind.resource, kind.manifest("late"))
		up.patch(kind.resource, "late", annotationPatch(workload.AnnotationPaused, "true"))
		up.patch(kind.resource, "late", annotationPatch(workload.AnnotationKeep, "yes"))
		up.delete(kind.resource, "late")
		up.awaitGone(kind.resource, "late")
		framework.Eventually(s.t, "the copy is marked as kept", func() error {
			if down.get(kind.resource, "late").GetAnnotations()[workload.AnnotationKeep] == "" {
				return fmt.Errorf("%s is not", kind.resource.Resource)
			}
			return nil
		})
	}
}
