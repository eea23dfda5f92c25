package downstream

import (
	"context"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Relabel finds the copies in a namespace that the caches miss, because somebody
// has changed our label on them. It puts that back on those that matter, and reports whether there were any.
func (c *Cluster) Relabel(ctx context.Context, namespace kube.Key, matters func(*kube.Object) bool) (found bool, err error) {
	for resource, feed := range c.allFeeds() {
		if mapping, _ := feed.Mapping(); !mapping.Namespaced || !feed.working.Load() {
			continue
		}
		kind := kube.Key{Resource: resource, Cluster: namespace.Cluster, Namespace: namespace.Name}
		unlabelled, err := c.listUnlabelled(ctx, kind)
		if err != nil {
			return found, err
		}
		for _, object := range unlabelled {
			// Without the label, only the stamp can make it ours.
			if delete(object.Labels, workload.LabelTarget); !translate.Owned(c.targetKey, resource, object) || !matters(object) {
				continue
			}
			found = true
			if err := c.relabel(ctx, kind.Sibling(resource, translate.SourceName(resource, object.Name)), object); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

func (c *Cluster) listUnlabelled(ctx context.Context, kind kube.Key) (objects []*kube.Object, err error) {
	_, err = c.send(ctx, "list", kind, func(ref kube.Ref) (*kube.Object, error) {
		page, err := kube.List(ctx, c.config.Client, ref, kube.Selector{Labels: workload.LabelTarget + "!=" + c.targetKey}, 0, "")
		if err == nil {
			objects = page.Items
		}
		return nil, err
	})
	return objects, err
}

func (c *Cluster) relabel(ctx context.Context, key kube.Key, copied *kube.Object) error {
	patch := kube.Map{"metadata": kube.Map{"uid": copied.UID, "labels": kube.Map{workload.LabelTarget: c.targetKey}}}
	_, err := c.send(ctx, "write", key, func(ref kube.Ref) (*kube.Object, error) {
		return kube.Patch[kube.Object](ctx, c.config.Client, ref, patch)
	})
	return err
}
