package spec

import (
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// newAutoscalers watches the cluster's autoscalers, whether we synced them or an operator such as KEDA made them.
func (c *Controller) newAutoscalers() *downstream.Related {
	return c.config.Cluster.NewRelated(downstream.RelatedConfig{
		Resource: kube.Autoscalers,
		Keep: func(object *kube.Object) bool {
			object.KeepOnly("spec")
			return true
		},
		Changed: func(event downstream.Event) {
			before, after := scaleTarget(event.Old), scaleTarget(event.New)
			for _, resource := range c.config.Sources.CopiedResources() {
				for _, target := range [...]autoscalingv2.CrossVersionObjectReference{before, after} {
					if before != after && target.Name != "" && scalable(resource) {
						c.queue.Add(event.Key.Sibling(resource, target.Name), event.Priority())
					}
				}
			}
		},
	})
}

func scaleTarget(autoscaler *kube.Object) autoscalingv2.CrossVersionObjectReference {
	if autoscaler == nil {
		return autoscalingv2.CrossVersionObjectReference{}
	}
	return kube.Field[struct {
		Target autoscalingv2.CrossVersionObjectReference `json:"scaleTargetRef"`
	}](autoscaler, "spec").Target
}

func scalable(resource schema.GroupResource) bool {
	return resource == kube.Deployments || resource == kube.StatefulSets || resource == kube.ReplicaSets || resource == kube.Controllers || translate.Custom(resource)
}

// autoscaled reports whether an autoscaler targets a copy. Until their first
// list has succeeded or failed it cannot tell, and a guess could undo a scale-up.
func (c *Controller) autoscaled(key kube.Key, copied *kube.Object) (bool, error) {
	if c.autoscalers == nil || key.Namespace == "" || !scalable(key.Resource) {
		return false, nil
	}
	if !c.autoscalers.Synced() && c.autoscalers.Err() == nil {
		return false, retry.Later(cacheWait)
	}
	return slices.ContainsFunc(c.autoscalers.List("", copied.Namespace), func(autoscaler *kube.Object) bool {
		target := scaleTarget(autoscaler)
		gv, _ := schema.ParseGroupVersion(target.APIVersion)
		return target.Name == copied.Name && target.Kind == copied.Kind && gv.Group == key.Resource.Group
	}), nil
}
