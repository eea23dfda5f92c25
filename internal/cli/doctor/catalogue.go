package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/resourcename"
	"github.com/syncer/syncer/internal/diagnose"
)

// catalogue is what a server serves, as far as its discovery worked.
type catalogue struct {
	resources map[schema.GroupResource]metav1.APIResource
	err       error
}

func readCatalogue(ctx context.Context, api *remote.API) catalogue {
	resources, err := api.Resources(ctx)
	maps.DeleteFunc(resources, func(resource schema.GroupResource, _ metav1.APIResource) bool {
		return strings.Contains(resource.Resource, "/")
	})
	return catalogue{resources, err}
}

func (c catalogue) lookUp(name string) (schema.GroupVersionResource, bool) {
	resource, served := c.resources[schema.ParseGroupResource(name)]
	return remote.Versioned(resource), served
}

func (c catalogue) names() diagnose.Fact[[]string] {
	var names []string
	for resource := range c.resources {
		names = append(names, resource.String())
	}
	return diagnose.Read(names, c.err)
}

// matching returns the resources that a typed name can mean. As for kubectl, the core group wins, and then Kubernetes' own.
func (c catalogue) matching(typed string) []string {
	var all []resourcename.Resource
	for _, r := range c.resources {
		all = append(all, resourcename.Known(r.Group, r.Name, r.Kind, append(slices.Clone(r.ShortNames), r.SingularName)...))
	}
	found := resourcename.Match(typed, all)
	for _, dots := range []int{0, 1} {
		if own := slices.DeleteFunc(slices.Clone(found), func(name string) bool { return strings.Count(name, ".") != dots }); len(own) == 1 {
			return own
		}
	}
	return found
}

func readObjects(
	ctx context.Context, api *remote.API, resource schema.GroupVersionResource, namespace, selector string,
) diagnose.Fact[[]*diagnose.Object] {
	var all []*diagnose.Object
	err := api.Each(ctx, resource, namespace, metav1.ListOptions{LabelSelector: selector}, func(object *unstructured.Unstructured) {
		all = append(all, diagnose.NewObject(resource.GroupResource(), object))
	})
	return diagnose.Read(all, err)
}

func readObject(
	ctx context.Context, api *remote.API, resource schema.GroupVersionResource, namespace, name string,
) diagnose.Fact[*diagnose.Object] {
	object, err := api.Dynamic.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		return diagnose.Read(diagnose.NewObject(resource.GroupResource(), object), nil)
	}
	if remote.IsRouteMissing(err) {
		return diagnose.Fact[*diagnose.Object]{Err: fmt.Errorf("kcp does not serve %s at this moment: %w", resource.GroupResource(), err)}
	}
	return diagnose.Fact[*diagnose.Object]{Err: remote.IgnoreNotFound(err)}
}
