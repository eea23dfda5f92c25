package status

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// adopter returns the source of a copy's controller, or nil.
func (c *Controller) adopter(key kube.Key, copied *kube.Object) *kube.Object {
	owner := metav1.GetControllerOfNoCopy(copied)
	if owner == nil {
		return nil
	}
	resource, _ := translate.PodKind(owner.APIVersion, owner.Kind)
	shown, found := c.config.Sources.Get(key.Sibling(resource, owner.Name))
	if !found || shown.DeletionTimestamp != nil {
		return nil
	}
	if _, mirror := shown.Mirror(); mirror {
		return nil // The garbage collector would take the source along if that were lost.
	}
	if real, _ := c.config.Cluster.Copy(shown.Key); real == nil || real.UID != owner.UID || !translate.MadeFrom(real, shown.Object) {
		return nil
	}
	return shown.Object
}

// awaitAdopter asks for another turn while the caches are behind on the controller of a source's copy.
// Its arrival wakes only itself. The turns cost no request.
func (c *Controller) awaitAdopter(source upstream.Source) error {
	copied, _ := c.config.Cluster.Copy(source.Key)
	if copied == nil || metav1.GetControllerOfNoCopy(copied) == nil {
		return nil
	}
	owner := metav1.GetControllerOfNoCopy(copied)
	resource, _ := translate.PodKind(owner.APIVersion, owner.Kind)
	key, behind := source.Key.Sibling(resource, owner.Name), source.Shard.Loading(resource)
	if shown, found := c.config.Sources.Get(key); found {
		_, mirror := shown.Mirror()
		real, _ := c.config.Cluster.Copy(key)
		behind = !mirror && (real == nil || real.UID != owner.UID)
	}
	if behind {
		return retry.Later(time.Second)
	}
	return nil
}
