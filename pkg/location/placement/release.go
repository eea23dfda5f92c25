package placement

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/scan"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// heldScan is how often the caches are searched for finalizers of absent targets.
const heldScan = 3 * time.Second

func (t *term) findHeld(ctx context.Context) {
	scan.Every(ctx, heldScan, func() int {
		targets, current := t.targets.fleet()
		if !current {
			return 0
		}
		sources := t.Sources.All("", "")
		for _, source := range sources {
			if (t.staleHolder(source, targets) != "" || t.staleMirror(source, targets) != "") && !t.queue.Waiting(source.Key) {
				t.queue.Add(source.Key, retry.Backlog)
			}
		}
		return len(sources)
	})
}

// staleHolder returns the key of a target that is absent or unregistered, and
// that holds a source which it should have let go of. Its copy stays until it returns.
func (t *term) staleHolder(source upstream.Source, targets fleet) string {
	for _, key := range source.Holders() {
		if c := targets.withKey(key); c != nil && !c.absent {
			continue
		}
		if source.DeletionTimestamp != nil || t.left(source, key) {
			return key
		}
	}
	return ""
}

// left reports whether an object's namespace is known not to be on the target with that key.
func (t *term) left(source upstream.Source, key string) bool {
	placement, decided := t.ledger.decided(source.Key.Home())
	return decided && (placement.Target == nil || t.keyOf(placement.Target) != key)
}

func (t *term) release(ctx context.Context, key kube.Key, targets fleet) error {
	source, found := t.Sources.Get(key)
	if !found {
		return nil
	}
	if finalizer := t.staleMirror(source, targets); finalizer != "" {
		return source.RemoveMirror(ctx, finalizer)
	}
	holder := t.staleHolder(source, targets)
	if holder == "" {
		return nil
	}
	klog.FromContext(ctx).V(2).Info("Releasing the finalizer of an absent target", "object", key.String(), "key", holder)
	return source.RemoveFinalizer(ctx, workload.FinalizerPrefix+holder)
}
