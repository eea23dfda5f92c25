package tmc

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

func TestRemovalIsHeldOnlyIfAFaultCausedIt(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	ago := func(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }
	type change func(*faults)
	condition := func(conditionType string, status corev1.ConditionStatus, secondsAgo int) change {
		return func(f *faults) {
			c := workload.Condition{Type: conditionType, Status: status, LastTransitionTime: metav1.NewTime(ago(secondsAgo))}
			f.target.Status.Conditions = append([]workload.Condition{c}, f.target.Status.Conditions...)
		}
	}
	away := condition(workload.ConditionReady, corev1.ConditionFalse, 3000)
	back := func(secondsAgo int) change {
		return condition(workload.ConditionReady, corev1.ConditionTrue, secondsAgo)
	}
	incompatible := func(f *faults) {
		f.target.Status.SyncedResources = []workload.SyncedResource{{Resource: "services", State: workload.ResourceIncompatible}}
	}
	evictAfter := func(at time.Time) change {
		return func(f *faults) { f.target.Spec.EvictAfter = &metav1.Time{Time: at} }
	}
	for _, tc := range []struct {
		name       string
		changes    []change
		removedAgo int
		want       bool
	}{
		{"a healthy target", nil, 1, false},
		{"still not ready, however long", []change{away}, 2990, true},
		{"no word from kcp yet", []change{func(f *faults) { f.target.Status.Conditions = nil }}, 1, true},
		{"back within the grace", []change{back(119)}, 500, true},
		{"back for longer than the grace", []change{back(121)}, 500, false},
		{"kcp was late with the removal", []change{back(30)}, 20, true},
		{"removed well after the return", []change{back(30)}, 10, false},
		{"cordoned during the outage", []change{away, func(f *faults) { f.target.Spec.Unschedulable = true }}, 10, false},
		{"drained during the outage", []change{away, evictAfter(ago(1))}, 10, false},
		{"a drain that is yet to come", []change{away, evictAfter(ago(-60))}, 10, true},
		{"an API is still not accepted", []change{incompatible, condition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, 3000)}, 3000, true},
		{"removed long after an API was refused", []change{incompatible, condition(workload.ConditionAPIsCompatible, corev1.ConditionFalse, 3000)}, 10, false},
		{"a refusal that is not in the condition yet", []change{incompatible, func(f *faults) { f.verdictsAt = ago(1) }}, 1, true},
		{"an API is accepted again", []change{condition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, 60)}, 500, true},
		{"an API was accepted again long ago", []change{condition(workload.ConditionAPIsCompatible, corev1.ConditionTrue, 121)}, 500, false},
	} {
		f := faults{target: &workload.SyncTarget{}, grace: 2 * time.Minute}
		for _, apply := range append([]change{back(9000)}, tc.changes...) {
			apply(&f)
		}
		if got := f.hold(ago(tc.removedAgo), now); got != tc.want {
			t.Errorf("%s: hold = %t", tc.name, got)
		}
	}
}
