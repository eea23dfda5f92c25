package kube

import (
	"testing"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestHeldSourceIsNoMirror(t *testing.T) {
	for finalizer, want := range map[string]bool{
		workload.MirrorFinalizerPrefix + "west": true, "example.com/theirs": true,
		workload.FinalizerPrefix + "west": false, workload.FinalizerPrefix + "east": false,
	} {
		pod := &Object{}
		pod.Kind, pod.Name, pod.Labels, pod.Finalizers = "Pod", "web", map[string]string{workload.LabelMirror: "west"}, []string{finalizer}
		if stamp, got := pod.Mirror(); got != want || got != (stamp.Target == "west") {
			t.Errorf("with %s: Mirror() = %v, %t; want %t", finalizer, stamp, got, want)
		}
	}
}
