package diagnose

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/pkg/apis/workload"
)

var (
	now       = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	longAgo   = metav1.NewTime(now.Add(-time.Hour))
	justNow   = metav1.NewTime(now.Add(-time.Second))
	west      = workload.Identity{Cluster: "loc", Name: "west", UID: "uid"}
	errDenied = errors.New("denied")
)

func testRun() Run {
	return Run{Server: "https://kcp", Path: "root:ws", Now: now, StuckAfter: time.Minute}
}

func parse[T any](text string) *T {
	value := new(T)
	if err := yaml.Unmarshal([]byte(text), value); err != nil {
		panic(err)
	}
	return value
}

func object(resource, text string) *Object {
	o := NewObject(schema.ParseGroupResource(resource), &unstructured.Unstructured{Object: *parse[map[string]any](text)})
	o.CreationTimestamp = longAgo
	if o.Annotations == nil {
		o.Annotations = map[string]string{}
	}
	o.Annotations[workload.AnnotationCluster] = "tenant"
	return o
}

func place(namespace *Object, p workload.Placement) {
	namespace.Annotations[west.PlacementAnnotation()] = p.String()
}

func placedNamespace() *Object {
	namespace := object("namespaces", `metadata: {name: shop}`)
	place(namespace, workload.Placement{Target: &workload.Grant{Name: "west"}})
	return namespace
}

func healthyBinding() Binding {
	return Binding{
		ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Annotations: map[string]string{workload.AnnotationCluster: "tenant"}},
		Location:   "root:loc", Export: "kubernetes", Phase: "Bound", Resources: []string{"deployments.apps", "pods"},
	}
}

func healthyDeployment() *Object {
	return object("deployments.apps", `{kind: Deployment, metadata: {name: web, namespace: shop, uid: web, generation: 2, finalizers: [`+west.Finalizer()+`]},
  spec: {replicas: 1}, status: {observedGeneration: 2, replicas: 1, readyReplicas: 1}}`)
}

// expectation is a finding that a change to healthy facts must cause, and the report's exit code.
type expectation struct {
	status      Status
	check, text string
	exit        int
}

func (want expectation) require(t *testing.T, findings []Finding) {
	t.Helper()
	report := NewReport("root:ws", findings)
	found := slices.ContainsFunc(report.Findings, func(f Finding) bool {
		all := slices.Concat([]string{f.Subject, f.Message, f.Advice}, f.Details, f.Fix, f.Inspect)
		return f.Status == want.status && f.Check == want.check && strings.Contains(strings.Join(all, "\n"), want.text)
	})
	if !found || report.ExitCode != want.exit {
		var out strings.Builder
		_ = report.WriteText(&out)
		t.Errorf("want %+v, got exit code %d and\n%s", want, report.ExitCode, &out)
	}
}
