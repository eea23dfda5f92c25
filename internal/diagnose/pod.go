package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

func isReady(pod *Object) bool {
	return pod.condition(string(corev1.PodReady)).Status == corev1.ConditionTrue
}

func describePod(pod *Object) string {
	parts := []string{cmp.Or(pod.Status.Phase, "without a status")}
	if pod.Status.Phase == string(corev1.PodRunning) && !isReady(pod) {
		parts = append(parts, "not ready")
	}
	if pod.DeletionTimestamp != nil {
		parts = append(parts, "terminating")
	}
	if pod.Spec.NodeName != "" {
		parts = append(parts, "on node "+pod.Spec.NodeName)
	}
	if c := pod.condition(string(corev1.PodScheduled)); c.Status == corev1.ConditionFalse {
		parts = append(parts, "not scheduled: "+c.Message)
	}
	for _, c := range slices.Concat(pod.Status.InitContainers, pod.Status.Containers) {
		if waiting := c.State.Waiting; waiting != nil {
			parts = append(parts, strings.TrimSpace(fmt.Sprintf("container %s waits: %s %s", c.Name, waiting.Reason, waiting.Message)))
		}
		if c.RestartCount > 0 {
			parts = append(parts, fmt.Sprintf("container %s has had %s", c.Name, count(int(c.RestartCount), "restart")))
		}
	}
	return pod.Name + " is " + strings.Join(parts, ", ")
}
