package sweep

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// sweepNamespace deletes a namespace only after every copy in it has gone by
// its own rules, so whatever holds back a copy holds back its namespace too.
func (c *Controller) sweepNamespace(ctx context.Context, key kube.Key) error {
	namespace := c.config.Cluster.NamespaceObject(key.Cluster, key.Name)
	source, present := c.config.Sources.Get(key)
	if namespace == nil || namespace.DeletionTimestamp != nil || present && !leaving(c.config.Upstream.State(source)) {
		return c.acquit(key)
	}
	if wait := c.emptyFor(key, namespace); wait > 0 {
		if err := c.checkAbsence(ctx, key, present); err != nil {
			return err
		}
		return retry.Later(wait)
	}
	gone, err := c.confirmNamespaceGone(ctx, key)
	if err != nil {
		return err
	}
	if !gone {
		return retry.Later(recheck)
	}
	klog.FromContext(ctx).V(2).Info("Deleting a namespace", "object", key.String(), "namespace", namespace.Name)
	return c.config.Cluster.DeleteNamespace(ctx, key, namespace)
}

// checkAbsence reads a missing namespace once, though its copies remain. If the
// cache is wrong about it they would wait for ever, and this has it listed again.
func (c *Controller) checkAbsence(ctx context.Context, key kube.Key, present bool) error {
	c.mu.Lock()
	checked := c.absent[key]
	c.mu.Unlock()
	if present || checked {
		return nil
	}
	gone, err := c.confirmNamespaceGone(ctx, key)
	if err == nil && !gone {
		return retry.Later(recheck)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.absent[key] = gone
	return err
}

func leaving(state upstream.State) bool {
	return state == upstream.Deleting || state == upstream.Removed
}

// emptyFor returns how much longer the namespace must be seen empty.
func (c *Controller) emptyFor(key kube.Key, namespace *kube.Object) time.Duration {
	cluster := c.config.Cluster
	empty := cluster.Settled() && c.config.Target.Detach() != workload.DetachOrphan
	for _, resource := range cluster.Resources() {
		empty = empty && len(cluster.Copies(resource, namespace.Name)) == 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !empty {
		delete(c.emptied, key)
		return time.Second
	}
	if _, ok := c.emptied[key]; !ok {
		c.emptied[key] = time.Now()
	}
	if c.config.Target.Detach() == workload.DetachRemove {
		return 0
	}
	return c.config.NamespaceDelay - time.Since(c.emptied[key])
}

func (c *Controller) confirmNamespaceGone(ctx context.Context, key kube.Key) (bool, error) {
	source, present := c.config.Sources.Get(key)
	if !present {
		evidence, err := c.config.Upstream.Investigate(ctx, c.missing(key, c.witnesses.find(key, "")))
		if evidence == upstream.Present {
			err = upstream.ErrStale
		}
		return evidence == upstream.Deleted || evidence == upstream.Vanished, err
	}
	state := c.config.Upstream.State(source)
	if state != upstream.Removed {
		return state == upstream.Deleting, nil
	}
	state, err := c.config.Upstream.ConfirmRemoval(ctx, source)
	return leaving(state), err
}
