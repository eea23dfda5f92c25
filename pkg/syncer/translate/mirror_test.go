package translate

import (
	"strings"
	"testing"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func deploymentOf(t *testing.T, argument string) *kube.Object {
	return object(t, `{metadata: {generation: 1}, spec: {template: {spec: {serviceAccountName: robot, containers: [{name: app, image: app, args: [`+argument+`]}]}}}}`)
}

// replicaSetMirror is of the ReplicaSet that the cluster made for one source, after the tenant has moved on to another.
func replicaSetMirror(t *testing.T, then, now *kube.Object, revision string) Mirror {
	copyOf := func(source *kube.Object, revision string) *kube.Object {
		in := input(kube.Deployments, source)
		in.Settings.RecordTemplates = true
		copied := toObject(t, desired(t, in).Create())
		copied.Annotations[revisionAnnotation], copied.Labels = revision, map[string]string{"pod-template-hash": "h"}
		return copied
	}
	set := copyOf(then, revision)
	return Mirror{TargetKey: "key", Key: keyOf(kube.ReplicaSets), Real: set, ReplicaSet: set, SourceKey: keyOf(kube.Deployments), Source: now, Copy: copyOf(now, "2")}
}

func TestOldReplicaSetShowsTheTemplateThatTheTenantWrote(t *testing.T) {
	mirror := replicaSetMirror(t, deploymentOf(t, "old"), deploymentOf(t, "new"), "1").Object()
	requireEqual(t, child(mirror, "spec", "template"),
		`{metadata: {labels: {pod-template-hash: h}}, spec: {serviceAccountName: robot, containers: [{name: app, image: app, args: [old]}]}}`)
	if text(child(mirror, "metadata", "annotations"), revisionAnnotation) != "1" {
		t.Errorf("it has no revision: %v", mirror["metadata"])
	}
}

func TestTemplateTooLargeToRecordCannotBeRolledBackTo(t *testing.T) {
	large := deploymentOf(t, strings.Repeat("x", maxRecordedAnnotations))
	for revision, want := range map[string]string{"1": "", "2": "2"} {
		mirror := replicaSetMirror(t, large, large, revision).Object()
		if got := text(child(mirror, "metadata", "annotations"), revisionAnnotation); got != want {
			t.Errorf("revision %s shows as %q, want %q", revision, got, want)
		}
	}
}

func TestOnlyTheCurrentReplicaSetHasTheSourcesTemplate(t *testing.T) {
	source := deploymentOf(t, "same")
	for revision, want := range map[string]string{"1": "true", "2": "", "3": ""} {
		template := child(replicaSetMirror(t, source, source, revision).Object(), "spec", "template")
		if got := text(child(template, "metadata", "annotations"), workload.AnnotationSuperseded); got != want {
			t.Errorf("revision %s is superseded: %q, want %q", revision, got, want)
		}
	}
}

func podMirror(t *testing.T) Mirror {
	return Mirror{
		TargetKey: "key", Key: keyOf(kube.Pods), SourceKey: keyOf(kube.StatefulSets), Source: deploymentOf(t, "mine"),
		Real: object(t, `{metadata: {uid: r, namespace: kcp-abc, generation: 5, labels: {app: web}, annotations: {injected: secret}},
  spec: {nodeName: node, imagePullSecrets: [{name: secret}], volumes: [{name: secret}], ephemeralContainers: [{name: debug, tty: true, args: [secret]}],
    containers: [{name: app, image: mirror/app, env: [{name: A, value: secret}]}, {name: sidecar, image: proxy, args: [secret]}]},
  status: {message: in kcp-abc, observedGeneration: 5, containerStatuses: [{name: app, volumeMounts: [{name: secret}]}]}}`),
	}
}

func TestPodMirrorShowsNothingThatTheClusterInjected(t *testing.T) {
	m := podMirror(t)
	shown := m.Object()
	delete(child(shown, "metadata", "annotations"), workload.AnnotationMirrorState)
	requireEqual(t, shown, `{metadata: {labels: {app: web, workload.kcp.io/mirror: key},
    annotations: {workload.kcp.io/mirror-of: '{"target":"key","name":"web","in":"ws/shop","uid":"r"}'}},
  spec: {nodeName: node, serviceAccountName: robot, securityContext: {}, ephemeralContainers: [{name: debug, tty: true}],
    containers: [{name: app, image: mirror/app, args: [mine]}, {name: sidecar, image: proxy}]}}`)
	requireEqual(t, m.StatusPatch(object(t, `{metadata: {generation: 2}}`)), `{message: in shop, observedGeneration: 2, containerStatuses: [{name: app}]}`)
}

func TestMirrorPatchUndoesEditsAndNothingElse(t *testing.T) {
	m := podMirror(t)
	stored := m.Object()
	child(stored, "metadata", "annotations")[workload.AnnotationCluster] = "ws"
	child(stored, "metadata", "labels")["claimed.internal.apis.kcp.io/x"] = "y"
	requireEqual(t, m.Patch(toObject(t, stored)), `{}`)
	child(stored, "metadata", "labels")["added"], child(stored, "spec")["nodeName"] = "by-hand", "other"
	requireEqual(t, m.Patch(toObject(t, stored)), `{metadata: {labels: {added: null}}, spec: {nodeName: node}}`)
}

func TestOnlyATenantsEditsReachTheRealPod(t *testing.T) {
	m := podMirror(t)
	stored := m.Object()
	m.Real.Labels["role"] = "set-by-the-cluster-since"
	patch, _ := m.Edits(toObject(t, stored))
	requireEqual(t, patch, `{}`)

	delete(child(stored, "metadata", "labels"), "app")
	child(stored, "metadata", "annotations")["note"], child(stored, "metadata", "annotations")[workload.AnnotationSource] = "hello", "forged"
	items(child(stored, "spec"), "containers")[0]["resources"] = parse(t, `{requests: {cpu: "1"}}`)
	patch, resize := m.Edits(toObject(t, stored))
	requireEqual(t, patch, `{metadata: {labels: {app: null}, annotations: {note: hello}}}`)
	requireEqual(t, resize, `{containers: [{name: app, resources: {requests: {cpu: "1"}}}]}`)

	m.SourceKey.Resource.Group = "example.com"
	if patch, resize := m.Edits(toObject(t, stored)); len(patch)+len(resize) > 0 {
		t.Errorf("an operator's pod takes %v and %v", patch, resize)
	}
}

func TestNamingAHiddenAnnotationDoesNotShowIt(t *testing.T) {
	m := podMirror(t)
	stored := m.Object()
	child(stored, "metadata", "annotations")["injected"] = "guess"
	if patch := encode(m.Patch(toObject(t, stored))); strings.Contains(patch, "secret") {
		t.Errorf("the mirror gets %s", patch)
	}
}
