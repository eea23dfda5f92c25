// Package remote is the plugin's client for any Kubernetes-style server, with kubectl's own credentials.
package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// API is one address of an API server: a kcp workspace, a virtual workspace or a physical cluster.
type API struct {
	Config    *rest.Config
	Dynamic   dynamic.Interface
	discovery *discovery.DiscoveryClient
}

// New returns a client. It sends nothing.
func New(config *rest.Config) (api *API, err error) {
	config.QPS, config.Burst = 100, 200
	api, config = &API{Config: config}, rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return retryingWhenBusy{next} })
	if api.Dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	api.discovery, err = discovery.NewDiscoveryClientForConfig(config)
	return api, err
}

// Fetch reads a discovery document.
func Fetch[T any](ctx context.Context, api *API, path string) (*T, error) {
	result := api.discovery.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	data, _ := result.Raw() // Its error was checked above, in a better form.
	document := new(T)
	if err := json.Unmarshal(data, document); err != nil {
		return nil, fmt.Errorf("the answer to %s is not that of an API server: %w", path, err)
	}
	return document, nil
}

// Version returns the server's version.
func (api *API) Version(ctx context.Context) (string, error) {
	info, err := Fetch[version.Info](ctx, api, "/version")
	if err != nil {
		return "", err
	}
	return info.GitVersion, nil
}

// Resources returns what the server serves, each resource at its preferred
// version. With an error, it still returns what the healthy groups serve.
func (api *API) Resources(ctx context.Context) (map[schema.GroupResource]metav1.APIResource, error) {
	groups, err := Fetch[metav1.APIGroupList](ctx, api, "/apis")
	if err != nil {
		return nil, err
	}
	paths := map[schema.GroupVersion]string{{Version: "v1"}: "/api/v1"}
	order := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
			paths[gv], order = "/apis/"+gv.String(), append(order, gv)
		}
	}
	served := map[schema.GroupResource]metav1.APIResource{}
	var errs []error
	for _, gv := range order {
		list, err := Fetch[metav1.APIResourceList](ctx, api, paths[gv])
		if err != nil {
			if !apierrors.IsNotFound(err) {
				errs = append(errs, fmt.Errorf("%s: %w", gv, err))
			}
			continue
		}
		for _, resource := range list.APIResources {
			key := schema.GroupResource{Group: gv.Group, Resource: resource.Name}
			if _, seen := served[key]; !seen {
				resource.Group, resource.Version = gv.Group, gv.Version
				served[key] = resource
			}
		}
	}
	return served, errors.Join(errs...)
}

// Each lists in pages, so that a large location need not fit in memory.
func (api *API) Each(
	ctx context.Context, resource schema.GroupVersionResource, namespace string,
	options metav1.ListOptions, visit func(*unstructured.Unstructured),
) error {
	list := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.Dynamic.Resource(resource).Namespace(namespace).List(ctx, options)
	})
	return list.EachListItem(ctx, options, func(item runtime.Object) error {
		if object, ok := item.(*unstructured.Unstructured); ok {
			visit(object)
		}
		return nil
	})
}

// Versioned returns the address of a resource that Resources has listed.
func Versioned(resource metav1.APIResource) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: resource.Group, Version: resource.Version, Resource: resource.Name}
}
