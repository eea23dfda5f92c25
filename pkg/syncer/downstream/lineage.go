package downstream

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// maxLineage is the longest chain of owners: a claim, its pod, their ReplicaSet, an operator's Deployment, and a copy.
const maxLineage = 5

// ownerOf prefers the controller. It is zero for no owner, and for no object.
func ownerOf(object *kube.Object) metav1.OwnerReference {
	if object == nil || len(object.OwnerReferences) == 0 {
		return metav1.OwnerReference{}
	}
	if controller := metav1.GetControllerOfNoCopy(object); controller != nil {
		return *controller
	}
	return object.OwnerReferences[0]
}

// mayBeTenants goes by the object alone.
func mayBeTenants(kind mirrored.Kind, object *kube.Object) bool {
	if kind.Resource == kube.Secrets && kube.Field[corev1.SecretType](object, "type") == corev1.SecretTypeServiceAccountToken {
		return false // It is a credential of the cluster.
	}
	return kind.Tie == mirrored.ByService || len(object.OwnerReferences) > 0 || isLoose(kind, object)
}

var endsInOrdinal = regexp.MustCompile(`.-.+-\d+$`)

// isLoose reports whether an object is the tenant's whether or not it has an owner.
func isLoose(kind mirrored.Kind, object *kube.Object) bool {
	switch kind.Tie {
	case mirrored.Offered:
		return object.Labels[workload.LabelTarget] == "" // With the label it is some tenant's copy.
	case mirrored.ByOrdinal:
		return endsInOrdinal.MatchString(object.Name)
	}
	return translate.FromTenantsTemplate(kind.Resource, object)
}

// Lineage returns an object followed by its owners, the last of which is a
// copy or Loose. It is nil for an object that is no tenant's.
func (c *Children) Lineage(key kube.Key, object *kube.Object) ([]Member, error) {
	lineage := []Member{{Object: object, Key: key}}
	for len(lineage) < maxLineage {
		last := &lineage[len(lineage)-1]
		kind, _ := mirrored.Of(last.Key.Resource)
		if kind.Tie >= mirrored.ByOrdinal && isLoose(kind, last.Object) {
			last.Loose = true
			return lineage, nil
		}
		parent, copied, err := c.parentOf(kind, *last)
		switch {
		case err != nil:
			return nil, err
		case copied:
			return append(lineage, parent), nil
		case parent.Object != nil:
			lineage = append(lineage, parent)
		case len(last.OwnerReferences) == 0 && isLoose(kind, last.Object):
			last.Loose = true
			return lineage, nil
		default:
			return nil, nil
		}
	}
	return nil, nil
}

// parentOf returns a child or a copy. It has no Object if there is neither.
func (c *Children) parentOf(kind mirrored.Kind, child Member) (parent Member, copied bool, err error) {
	owner := ownerOf(child.Object)
	fits := func(object *kube.Object) bool { return object != nil && object.UID == owner.UID }
	resource := kube.Services
	if kind.Tie == mirrored.ByService {
		owner.Name, fits = child.Name, translate.SelectsPods
	} else if resource, err = c.resourceOf(owner); resource.Empty() {
		return Member{}, false, err
	}
	key, loading := child.Key.Sibling(resource, owner.Name), c.Loading(resource) // Asked before the cache, which may load meanwhile.
	if object := c.Get(key); fits(object) {
		return Member{Object: object, Key: key}, false, nil
	}
	var object *kube.Object
	if c.cluster.feed(resource) != nil {
		object, err = c.cluster.Copy(key)
	}
	if fits(object) {
		return Member{Object: object, Key: key}, true, nil
	}
	if err == nil && loading {
		err = ErrNotListed
	}
	return Member{}, false, err
}

// resourceOf knows the kinds that run pods, and those that are copied. For any other it
// returns the empty resource, with ErrNotListed if it may be among those that have yet to be listed.
func (c *Children) resourceOf(owner metav1.OwnerReference) (_ schema.GroupResource, err error) {
	if resource, known := translate.PodKind(owner.APIVersion, owner.Kind); known {
		return resource, nil
	}
	if owner.Kind == "" {
		return schema.GroupResource{}, nil
	}
	group := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group
	for resource, feed := range c.cluster.allFeeds() {
		failing := feed.Err() != nil
		switch mapping, listed := feed.Mapping(); {
		case resource.Group == group && mapping.Kind == owner.Kind && mapping.Namespaced:
			return resource, nil
		case !listed && !failing:
			err = ErrNotListed
		}
	}
	return schema.GroupResource{}, err
}
