package status

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// adopter returns the source of a copy's controller, or nil. While the caches are behind on that
// controller it asks for another turn, since its arrival wakes only itself. The turns cost no request.
func (c *Controller) adopter(source upstream.Source, copied *kube.Object) (adopter *kube.Object, later error) {
	const behind = retry.Later(time.Second)
	if copied == nil {
		return nil, nil
	}
	owner := metav1.GetControllerOfNoCopy(copied)
	if owner == nil {
		return nil, nil
	}
	resource, _ := translate.PodKind(owner.APIVersion, owner.Kind)
	loading := source.Shard.Loading(resource) // Asked before the cache, which may load meanwhile.
	shown, found := c.config.Sources.Get(source.Key.Sibling(resource, owner.Name))
	switch {
	case !found && loading:
		return nil, behind
	case !found:
		return nil, nil
	}
	if _, mirror := shown.Mirror(); mirror {
		return nil, nil // The garbage collector would take the source along if that were lost.
	}
	switch real, _ := c.config.Cluster.Copy(shown.Key); {
	case real == nil || real.UID != owner.UID:
		return nil, behind
	case shown.DeletionTimestamp != nil || !translate.MadeFrom(real, shown.Object):
		return nil, nil
	}
	return shown.Object, nil
}
