package capacity

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestOnlyNodesOpenToAnyPodCount(t *testing.T) {
	for spec, want := range map[string]bool{
		`{}`:                                     true,
		`{taints: [{effect: PreferNoSchedule}]}`: true,
		`{unschedulable: true}`:                  false,
		`{taints: [{effect: NoSchedule}]}`:       false,
		`{taints: [{effect: PreferNoSchedule}, {effect: NoExecute}]}`: false,
	} {
		if got := takesPods(decode[corev1.NodeSpec](t, spec)); got != want {
			t.Errorf("%s takes pods: %t", spec, got)
		}
	}
}

func TestPodRequestsWhatTheSchedulerCounts(t *testing.T) {
	const app = `{resources: {requests: {cpu: 250m, memory: 1Ki}}}`
	for pod, want := range map[string]request{
		`spec: {nodeName: a, containers: [{}]}`:                                                                         {"a", counts{0, 0, 1}},
		`spec: {containers: [` + app + `, ` + app + `], overhead: {cpu: 10m}}`:                                          {"", counts{510, 2048, 1}},
		`spec: {containers: [` + app + `], initContainers: [{resources: {requests: {cpu: 2}}}]}`:                        {"", counts{2000, 1024, 1}},
		`spec: {containers: [` + app + `], initContainers: [{restartPolicy: Always, resources: {requests: {cpu: 2}}}]}`: {"", counts{2250, 1024, 1}},
		`spec: {containers: [{resources: {requests: {cpu: 8E, memory: 7Ei}}}]}`:                                         {"", counts{quota.Max, quota.Max, 1}},
		`{spec: {nodeName: a, containers: [` + app + `]}, status: {phase: Succeeded}}`:                                  {},
	} {
		if got := requestOf(decode[*kube.Object](t, pod)); got != want {
			t.Errorf("%s requests %v, want %v", pod, got, want)
		}
	}
}

func TestNoPodTakesMoreThanItsNodeHas(t *testing.T) {
	on := func(node string) *kube.Object {
		return decode[*kube.Object](t, `spec: {nodeName: "`+node+`", containers: [{resources: {requests: {cpu: 10000}}}]}`)
	}
	m := &Meter{nodes: map[string]counts{"a": {2000, 0, 9}, "b": {2000, 0, 9}}}
	if got := m.requested([]*kube.Object{on("a"), on("a"), on("made-up"), on("")}); got != (counts{2000, 0, 2}) {
		t.Errorf("they request %v", got)
	}
}
