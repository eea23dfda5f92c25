package status

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

const (
	// mirrorPatience is how long after a Job's end its status may wait for its pods' mirrors.
	mirrorPatience = 5 * time.Second
	mirrorPoll     = 100 * time.Millisecond
)

// aheadOfMirrors reports whether a Job has just ended, and its tenant does not yet see that of its pods.
// Scripts wait for a Job, and then read its pods and their logs.
func (c *Controller) aheadOfMirrors(report translate.Report) bool {
	if report.Key.Resource != kube.Jobs || report.Copy == nil || !translate.Finished(kube.Jobs, report.Copy) ||
		c.config.Children == nil || !c.kcp.Capabilities().Mirrors || !c.config.Sources.Copied(kube.Pods) {
		return false
	}
	var shown []*kube.Object
	for _, pod := range c.config.Children.Descendants(report.Copy.UID) {
		if pod.Key.Resource == kube.Pods && pod.DeletionTimestamp == nil {
			mirror, _ := c.config.Sources.Get(pod.Key)
			shown = append(shown, mirror.Object)
		}
	}
	return awaitsPods(report.Copy, shown, report.Now)
}

// awaitsPods takes a finished Job, and the mirror of each of its pods or nil.
func awaitsPods(job *kube.Object, mirrors []*kube.Object, now time.Time) bool {
	recent := slices.ContainsFunc(kube.Field[batchv1.JobStatus](job, "status").Conditions, func(condition batchv1.JobCondition) bool {
		return now.Sub(condition.LastTransitionTime.Time).Abs() < mirrorPatience
	})
	return recent && slices.ContainsFunc(mirrors, func(pod *kube.Object) bool { return pod == nil || !translate.Finished(kube.Pods, pod) })
}
