package shares

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// divide takes the next step of each share, and reports whether all are in force as planned.
func (c *Controller) divide(ctx context.Context, key kube.Key, w *workspace, shares []share, steps []step) (settled bool, err error) {
	var changed []share
	settled = true
	for i, s := range shares {
		same := equality.Semantic.DeepEqual(s.hard, steps[i].hard)
		if !same {
			changed = append(changed, s)
		}
		if same && !steps[i].partial && equality.Semantic.DeepEqual(s.hard, s.enforced) {
			c.markReady(key.Cluster, w, s.namespace)
		} else {
			settled = false
		}
	}
	still := c.changeable(w, changed)
	if len(still) > 0 {
		if wait := c.repairs.Take(key); wait > 0 {
			return false, retry.Later(wait)
		}
	}
	for i, s := range shares {
		if !still[s.namespace] {
			continue
		}
		if steps[i].raises {
			w.turns.noteRaise(s.namespace)
		}
		failure := c.write(ctx, key.Cluster, s, steps[i].hard)
		if err = cmp.Or(err, failure); failure == nil {
			w.activity.changed(s.namespace)
		}
	}
	if err == nil && len(still) < len(changed) {
		return false, pending
	}
	return settled, err
}

// changeable returns the namespaces of those shares that may be written now.
func (c *Controller) changeable(w *workspace, shares []share) map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return w.activity.still(shares, time.Now())
}

func (c *Controller) markReady(cluster string, w *workspace, namespace string) {
	c.mu.Lock()
	was := w.ready.Has(namespace)
	w.ready.Insert(namespace)
	c.mu.Unlock()
	if !was {
		c.config.Settled(kube.Key{Resource: kube.Namespaces, Cluster: cluster, Name: namespace})
	}
}

func keyOf(cluster string, s share) kube.Key {
	return kube.Key{Resource: kube.Quotas, Cluster: cluster, Namespace: s.namespace, Name: quota.Name}
}

func (c *Controller) write(ctx context.Context, cluster string, s share, hard corev1.ResourceList) error {
	request := resourcemapper.Request{Operation: "write", Key: keyOf(cluster, s)}
	return c.config.Cluster.Do(ctx, request, func(client kube.Client, ref kube.Ref) (err error) {
		var answer *kube.Object
		ticket, spec := c.cache.Ticket(), corev1.ResourceQuotaSpec{Hard: hard}
		if s.object == nil {
			answer, err = kube.Create[kube.Object](ctx, client, ref, corev1.ResourceQuota{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ResourceQuota"}, ObjectMeta: metav1.ObjectMeta{Name: quota.Name}, Spec: spec,
			})
		} else {
			answer, err = kube.PatchSteps(ctx, client, ref,
				kube.Step{Op: "test", Path: "/metadata/uid", Value: s.object.UID}, kube.Step{Op: "add", Path: "/spec", Value: spec},
				kube.Step{Op: "replace", Path: "/metadata/resourceVersion", Value: s.object.ResourceVersion}) // It conflicts with an admission that we have yet to see.
		}
		if err == nil {
			c.cache.Record(ticket, answer)
		}
		return err
	})
}
