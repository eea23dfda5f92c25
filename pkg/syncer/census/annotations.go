package census

import (
	"fmt"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// annotationIssues names the operator's annotations that cannot be believed. Each holds deletions back.
func (c *Census) annotationIssues(issues map[string]health.Issue) {
	if c.judge.KCP.Detach() == lifecycle.DetachUnknown {
		issues["detach annotation"] = health.Issue{
			Condition: workload.ConditionSyncing, Reason: "BadSetting",
			Message: fmt.Sprintf("the SyncTarget's annotation %s is %.40q, so no detach begins, and only the copies of deleted sources go. "+
				"Remove it, or run `kubectl kcp workload detach`", workload.AnnotationDetach,
				c.config.Target.Current().Annotations[workload.AnnotationDetach]),
		}
	}
	for _, key := range c.config.Cluster.NamespaceKeys() {
		if namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Name); namespace != nil && !lifecycle.LocatorFits(namespace) {
			issues["locator of "+namespace.Name] = health.Issue{
				Condition: workload.ConditionSyncing, Reason: "BadLocator", Topic: "locators",
				Message: fmt.Sprintf("the cluster's namespace %s was not made for its annotation %s, so neither it nor a copy without a source in it is deleted. "+
					"Restore the annotation, or delete the namespace", namespace.Name, workload.AnnotationLocator),
			}
		}
	}
}
