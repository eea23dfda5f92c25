package census

import (
	"fmt"
	"slices"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// endpointIssues names the shards that kcp has stopped listing while their
// workspaces have copies here. No watch fails for those, so nothing else would.
func (c *Census) endpointIssues(issues map[string]health.Issue) {
	if !c.judge.KCP.KindsKnown() {
		return // The upstream says why.
	}
	stranded := map[string][]string{}
	for _, key := range c.config.Cluster.NamespaceKeys() {
		namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Name)
		if namespace == nil || namespace.DeletionTimestamp != nil {
			continue
		}
		shard := namespace.Annotations[workload.AnnotationEndpoint]
		if shard != "" && c.config.Sources.ShardOf(upstream.Missing{Key: kube.Key{Cluster: key.Cluster}, Shard: shard}) == nil {
			stranded[shard] = append(stranded[shard], namespace.Name)
		}
	}
	for shard, names := range stranded {
		issues["endpoint "+shard] = health.Issue{
			Condition: workload.ConditionSyncing, Reason: "EndpointMissing",
			Message: fmt.Sprintf("kcp no longer lists the shard %s, so the copies in %d namespaces, such as %s, are left as they are. "+
				"If it is gone for good, delete the cluster's namespaces whose annotation %s names it", shard, len(names), slices.Min(names),
				workload.AnnotationEndpoint),
		}
	}
}
