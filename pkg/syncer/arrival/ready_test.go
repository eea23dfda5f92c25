package arrival

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
)

func object(t *testing.T, text string) *kube.Object {
	t.Helper()
	var o kube.Object
	if err := yaml.Unmarshal([]byte("{"+text+"}"), &o); err != nil {
		t.Fatal(err)
	}
	return &o
}

func TestCopyIsReadyWhenItCanTakeOver(t *testing.T) {
	const balanced, available = "status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}", `status: {conditions: [{type: Ready, status: "True"}]}`
	widgets := schema.GroupResource{Group: "example.com", Resource: "widgets"}
	for _, c := range []struct {
		resource       schema.GroupResource
		source, copied string
		want           bool
	}{
		{kube.Deployments, "spec: {replicas: 2}", "status: {readyReplicas: 1}", false},
		{kube.Deployments, "spec: {replicas: 2}", "status: {readyReplicas: 2}", true},
		{kube.Deployments, "spec: {replicas: 2}", "metadata: {generation: 2}, status: {readyReplicas: 2, observedGeneration: 1}", false},
		{kube.Deployments, "spec: {replicas: 9}, status: {replicas: 2}", "status: {readyReplicas: 2}", true},
		{kube.StatefulSets, "spec: {}", "", false},
		{kube.StatefulSets, "spec: {replicas: 0}", "", true},
		{kube.DaemonSets, "", "status: {desiredNumberScheduled: 3, numberReady: 2}", false},
		{kube.Pods, "", available, true},
		{kube.Pods, "", "status: {phase: Running}", false},
		{kube.Claims, "status: {phase: Bound}", "status: {phase: Pending}", false},
		{kube.Claims, "status: {phase: Pending}", "status: {phase: Pending}", true},
		{kube.Services, balanced, "", false},
		{kube.Ingresses, balanced, balanced, true},
		{widgets, available, "", false},
		{widgets, available, available, true},
		{widgets, "status: {conditions: text}", "", true},
	} {
		if got := ready(c.resource, object(t, c.source), object(t, c.copied)); got != c.want {
			t.Errorf("%s {%s} with the copy {%s}: ready is %t", c.resource, c.source, c.copied, got)
		}
	}
}

func TestUnfinishedWorkHoldsAMoveUp(t *testing.T) {
	for _, c := range []struct {
		resource schema.GroupResource
		source   string
		want     bool
	}{
		{kube.Jobs, "", true},
		{kube.Jobs, "spec: {suspend: true}", false},
		{kube.Jobs, `status: {conditions: [{type: Complete, status: "True"}]}`, false},
		{kube.CronJobs, "", false},
		{kube.CronJobs, "status: {active: [{name: run}]}", true},
		{kube.Pods, "spec: {restartPolicy: Never}", true},
		{kube.Pods, "spec: {}", false},
		{kube.Deployments, "", false},
	} {
		if got := running(c.resource, object(t, c.source)); got != c.want {
			t.Errorf("%s {%s}: running is %t", c.resource, c.source, got)
		}
	}
}
