package fate

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
)

// withNamespace gives a namespace the facts of what it holds, since deleting it would take all that along.
func (j Judge) withNamespace(v Verdict) Verdict {
	v.Facts.Released = true // A namespace gets no finalizer.
	switch v.Copy = j.Cluster.NamespaceObject(v.Key.Cluster, v.Key.Name); {
	case v.Copy == nil:
		v.Facts.Copy = lifecycle.Unseen
	case !lifecycle.LocatorFits(v.Copy):
		v.Facts.Copy = lifecycle.Foreign
	case v.Copy.DeletionTimestamp != nil:
		v.Facts.Copy, v.Facts.Keep = lifecycle.Terminating, lifecycle.NotKept
	case j.seesEveryCopy():
		v.Facts.Copy, v.Facts.Keep = j.contents(v.Copy.Name)
	}
	return v.decided()
}

// CachesComplete reports whether the caches show every source and every copy.
func (j Judge) CachesComplete() bool { return j.Sources.Settled() && j.seesEveryCopy() }

// seesEveryCopy reports whether a namespace that looks empty is empty. A kind
// that nobody has asked the cluster about yet has no cache that could say "not loaded".
func (j Judge) seesEveryCopy() bool {
	if !j.KCP.KindsKnown() {
		return false
	}
	copied, watched := j.Sources.CopiedResources(), j.Cluster.Resources()
	return !slices.ContainsFunc(copied, func(kind schema.GroupResource) bool { return !slices.Contains(watched, kind) }) &&
		j.Cluster.Settled()
}

func (j Judge) contents(namespace string) (lifecycle.Copy, lifecycle.Keeping) {
	// These include the claims that a StatefulSet made, and those of a kind that is no longer synced.
	claims, known := j.Cluster.Claims(namespace)
	if !known {
		return lifecycle.CopyUnknown, lifecycle.KeepUnknown
	}
	holds, kept := lifecycle.Unstamped, slices.ContainsFunc(claims, isKept)
	if slices.ContainsFunc(claims, func(claim *kube.Object) bool { return claim.DeletionTimestamp == nil }) {
		holds = lifecycle.HoldsClaims
	}
	for _, resource := range j.Cluster.Resources() {
		for _, copied := range j.Cluster.Copies(resource, namespace) {
			holds, kept = lifecycle.Occupied, kept || isKept(copied)
		}
	}
	if kept {
		return holds, lifecycle.Kept
	}
	return holds, lifecycle.NotKept
}

func isKept(object *kube.Object) bool {
	return object.DeletionTimestamp == nil && lifecycle.ReadKeep(object.Annotations) == lifecycle.Kept
}
