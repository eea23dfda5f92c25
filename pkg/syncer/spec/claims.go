package spec

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// claimNotAccepted tells a tenant what their binding keeps from us, and what follows from that.
func (c *Controller) claimNotAccepted(key kube.Key, resource schema.GroupResource, consequence string) waitingFor {
	return waitingFor{reason: "ClaimNotAccepted", message: fmt.Sprintf("the workspace's APIBinding %s, so %s: run `kubectl kcp workload bind` again",
		c.judge.KCP.ClaimGap(key.Cluster, resource), consequence)}
}

// hiddenReference names a Secret or ConfigMap that a source's pods need, and that the tenant's binding may be hiding from us.
func (c *Controller) hiddenReference(source upstream.Source) error {
	key := source.Key
	if !translate.RunsPods(key.Resource) {
		return nil
	}
	for _, resource := range [...]schema.GroupResource{kube.Secrets, kube.ConfigMaps} {
		if c.judge.KCP.ClaimGap(key.Cluster, resource) == "" {
			continue
		}
		for _, name := range translate.RequiredReferences(key.Resource, source.Object, resource) {
			needed, found := source.Shard.Get(key.Sibling(resource, name))
			if !found || c.config.Upstream.State(needed) == upstream.Blind {
				waiting := c.claimNotAccepted(key, resource, fmt.Sprintf("%s/%s is not synced", resource.Resource, name))
				waiting.poll = patience
				return waiting
			}
		}
	}
	return nil
}
