package sweep

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// sourceless reports whether a copy is ours, and has no source for package spec to go by.
func sourceless(v fate.Verdict) bool {
	return v.Facts.Copy == lifecycle.Earlier ||
		v.Source.Object == nil && (v.Facts.Copy == lifecycle.Own || v.Facts.Copy == lifecycle.Unstamped)
}

// accounted reports whether the caches are complete and leave no copy of a workspace to suspect.
func (c *Controller) accounted(workspace string) bool {
	if !c.judge.CachesComplete() {
		return false
	}
	doubtful := c.doubtful()
	return len(doubtful) == 0 || workspace != everyWorkspace && doubtful[workspace] == 0
}

// doubtful counts each workspace's copies without a source, and those whose source is in a cache that has stopped following kcp.
func (c *Controller) doubtful() map[string]int {
	count := map[string]int{}
	for _, resource := range c.config.Cluster.Resources() {
		for key := range c.config.Cluster.Copies(resource, "") {
			switch v := c.judge.Look(key); {
			case v.Facts.Keep == lifecycle.Kept:
			case v.Source.Object == nil && sourceless(v), v.Reason == lifecycle.SourceReplaced:
				count[key.Cluster]++
			case v.Source.Object != nil && !v.Source.Shard.Current(resource):
				count[key.Cluster]++
			}
		}
	}
	return count
}

func (c *Controller) sweepCopy(ctx context.Context, key kube.Key) error {
	v := c.judge.Look(key)
	if !sourceless(v) {
		return c.forget(key)
	}
	seen := c.deletions.find(key, translate.StampOf(v.Copy).UID)
	if seen.keep == lifecycle.Kept {
		if err := c.judge.MarkKept(ctx, v); err != nil {
			return err
		}
		return c.forget(key)
	}
	id := suspectID{uid: v.Copy.UID, sawDeletion: !seen.at.IsZero()}
	if id.sawDeletion && v.Source.Object == nil {
		v = v.SeenDeleted(seen.at, seen.keep)
	}
	switch {
	case v.Reason == lifecycle.SourceReplaced:
		return c.pursue(ctx, v, id, min(c.config.Grace, replacedGrace))
	case v.Action == lifecycle.Suspect && v.Source.Object == nil:
		return c.pursue(ctx, v, id, c.config.Grace)
	case v.Action == lifecycle.Wait:
		c.guard.clear(key)
		return retry.Later(recheck)
	}
	return c.forget(key) // It is kept, or spec takes it over or deletes it.
}

// pursue looks for proof. What needs the guard must be found twice, with the grace period in between.
func (c *Controller) pursue(ctx context.Context, v fate.Verdict, id suspectID, grace time.Duration) error {
	since, suspected := c.guard.suspectedSince(v.Key, id)
	if suspected && v.Reason != lifecycle.Detached {
		if wait := grace - time.Since(since); wait > 0 {
			return retry.Later(min(wait, recheck))
		}
		if c.guard.holds(v.Key) {
			return retry.Later(recheck)
		}
	}
	v, err := c.judge.Settle(ctx, v)
	switch {
	case errors.Is(err, generation.ErrPresent):
		c.guard.clear(v.Key)
		return err
	case err != nil:
		return err
	case v.Needs != lifecycle.AskGuard:
		c.guard.clear(v.Key)
		return c.delete(ctx, v)
	case !suspected:
		c.guard.suspect(v.Key, id)
		return retry.Later(min(grace, recheck))
	}
	c.guard.setUnlisted(v.Key, v.Reason == lifecycle.ShardUnlisted)
	if err := c.guard.admit(ctx, v.Key); errors.Is(err, errHeld) {
		return retry.Later(recheck)
	} else if err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Deleting a copy whose source has vanished", "object", v.Key.String())
	return c.delete(ctx, v.With(func(f *lifecycle.Facts) { f.Proof = lifecycle.Admitted }))
}

// delete looks again later if the live reads proved too little.
func (c *Controller) delete(ctx context.Context, v fate.Verdict) error {
	if v.Action != lifecycle.Delete {
		return retry.Later(recheck)
	}
	if err := c.judge.Delete(ctx, v, metav1.DeletePropagationBackground); err != nil {
		return err
	}
	// A copy stays a suspect until the cache loses it, or it would be suspected and charged again.
	return retry.Later(retry.MaxDelay)
}
