package downstream

import (
	"context"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// Holds asks the cluster itself whether a namespace has an object that matters. The caches
// miss a copy whose label or stamp somebody has changed. A lost label is put back.
func (c *Cluster) Holds(ctx context.Context, namespace kube.Key, matters func(*kube.Object) bool) (found bool, err error) {
	for resource, feed := range c.allFeeds() {
		if mapping, _ := feed.Mapping(); !mapping.Namespaced || !feed.working.Load() {
			continue
		}
		kind := kube.Key{Resource: resource, Cluster: namespace.Cluster, Namespace: namespace.Name}
		objects, err := c.list(ctx, kind)
		if err != nil {
			return found, err
		}
		for _, object := range objects {
			if !matters(object) {
				continue
			}
			found = true
			labelled := c.labelled(object)
			// Without the label, only the stamp can make it ours.
			if delete(object.Labels, workload.LabelTarget); labelled || !translate.Owned(c.targetKey, resource, object) {
				continue
			}
			if err := c.relabel(ctx, kind.Sibling(resource, translate.SourceName(resource, object.Name)), object); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

func (c *Cluster) list(ctx context.Context, kind kube.Key) (objects []*kube.Object, err error) {
	_, err = c.send(ctx, "list", kind, func(ref kube.Ref) (*kube.Object, error) {
		page, err := kube.List(ctx, c.config.Client, ref, kube.Selector{}, 0, "")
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
