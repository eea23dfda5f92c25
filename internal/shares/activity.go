package shares

import (
	"maps"
	"time"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/downstream"
)

const (
	// stillAfter is ample time for an admitted pod to be stored, and for Kubernetes' quota controller to see it.
	stillAfter = time.Second
	// patience ends the wait for a namespace that never pauses, since its neighbours may need its room.
	patience = 10 * time.Second
)

// activity tells in which of a workspace's namespaces pods may be on their way.
//
// Kubernetes counts a share again whenever it changes, and misses a pod that is admitted but not yet stored.
// The share would then admit one too many, so it is changed only while its namespace is still.
type activity struct {
	// last holds when each namespace last started something, and waiting since when a change to its share has been put off. Only the workspace's worker uses waiting.
	last, waiting map[string]time.Time
}

func newActivity() activity {
	return activity{last: map[string]time.Time{}, waiting: map[string]time.Time{}}
}

func (a activity) note(namespace string, now time.Time) { a.last[namespace] = now }

// changed starts the patience anew for a namespace's next change.
func (a activity) changed(namespace string) { delete(a.waiting, namespace) }

// still returns the namespaces of those shares that may change now. Each call names all that are to change.
func (a activity) still(shares []share, now time.Time) map[string]bool {
	maps.DeleteFunc(a.last, func(_ string, last time.Time) bool { return now.Sub(last) >= stillAfter })
	still, waited := map[string]bool{}, maps.Clone(a.waiting)
	clear(a.waiting)
	for _, s := range shares {
		namespace := s.namespace
		since, waits := waited[namespace]
		if !waits {
			since = now
		}
		a.waiting[namespace] = since // Also for one that may change now, since that write can fail.
		// Without a share nothing limits a namespace at all.
		if _, busy := a.last[namespace]; !busy || s.object == nil || now.Sub(since) >= patience {
			still[namespace] = true
		}
	}
	return still
}

// starts reports whether an object was just made or edited, which a controller may answer with pods.
func starts(event downstream.Event) bool {
	if event.Key.Resource == kube.ConfigMaps || event.Key.Resource == kube.Secrets {
		return false
	}
	return !event.Listed && event.New != nil && event.Key.Namespace != "" && (event.Old == nil || event.Old.Generation != event.New.Generation)
}

// admits reports whether a share's use has just grown.
func admits(event downstream.Event) bool {
	before := shareOf("", event.Old).used
	for name, amount := range shareOf("", event.New).used {
		if was, counted := before[name]; counted && quota.Count(name, amount) > quota.Count(name, was) {
			return true
		}
	}
	return false
}
