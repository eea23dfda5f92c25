package apiimporter

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
)

// servedResource is one version of a resource, as discovery describes it.
type servedResource struct {
	metav1.APIResource
	gv            schema.GroupVersion
	status, scale bool
}

func (s servedResource) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: s.gv.Group, Resource: s.Name}
}

// discovery answers the questions of one pass. It asks for one GroupVersion at
// a time, and only for those in which a requested name could be.
type discovery struct {
	cluster   kube.Client
	groups    memo[metav1.APIGroupList]
	resources memo[metav1.APIResourceList]
}

// resolve finds the preferred version of the resource that a request names.
// A name without a group means the core group first, then Kubernetes' own
// groups, and only then the cluster's extensions.
func (d *discovery) resolve(ctx context.Context, r request) (servedResource, error) {
	if r.mayBeIn("") {
		found, err := d.search(ctx, r, []metav1.APIGroup{{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}})
		if !r.anyGroup || failure.ReasonOf(err) != ReasonUnsupported {
			return found, err
		}
	}
	list, err := d.groups.get("", func() (*metav1.APIGroupList, error) {
		return fetch[metav1.APIGroupList](ctx, d.cluster, "/apis", discoveryTimeout)
	})
	if err != nil {
		return servedResource{}, failure.Errorf(ReasonDiscoveryFailed, "cannot list the cluster's API groups: %w", err)
	}
	var own, extensions []metav1.APIGroup
	for _, group := range list.Groups {
		switch {
		case !r.mayBeIn(group.Name):
		case isKubernetesGroup(group.Name):
			own = append(own, group)
		default:
			extensions = append(extensions, group)
		}
	}
	if found, err := d.search(ctx, r, own); failure.ReasonOf(err) != ReasonUnsupported {
		return found, err
	}
	return d.search(ctx, r, extensions)
}

// isKubernetesGroup is true for the groups of kube-apiserver whose kinds are workloads or serve them.
func isKubernetesGroup(group string) bool {
	return !strings.Contains(group, ".") || slices.Contains([]string{
		"networking.k8s.io", "storage.k8s.io", "discovery.k8s.io", "scheduling.k8s.io", "rbac.authorization.k8s.io",
	}, group)
}

// search looks in several groups. One that fails matters only if no other has the name.
func (d *discovery) search(ctx context.Context, r request, groups []metav1.APIGroup) (servedResource, error) {
	var matches []servedResource
	var names []string
	var failures []error
	for _, group := range groups {
		match, err := d.searchGroup(ctx, r, group)
		switch {
		case err != nil:
			failures = append(failures, err)
		case match != nil:
			matches, names = append(matches, *match), append(names, match.groupResource().String())
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return servedResource{}, failure.Errorf(ReasonAmbiguous, "%q could be %s: name one of them in --resources",
			r.text, strings.Join(names, " or "))
	case len(failures) > 0:
		return servedResource{}, failure.Errorf(ReasonDiscoveryFailed, "%w", errors.Join(failures...))
	}
	return servedResource{}, failure.Errorf(ReasonUnsupported,
		"the cluster does not serve %q: install its CRD, or take it out of --resources", r.text)
}

// searchGroup stops at a version that fails, so that an outage never selects a lesser one.
func (d *discovery) searchGroup(ctx context.Context, r request, group metav1.APIGroup) (*servedResource, error) {
	versions := group.Versions
	if group.PreferredVersion.Version != "" {
		versions = slices.Insert(slices.Clone(versions), 0, group.PreferredVersion)
	}
	for _, version := range versions {
		match, err := d.lookup(ctx, r, schema.GroupVersion{Group: group.Name, Version: version.Version})
		if err != nil || match != nil {
			return match, err
		}
	}
	return nil, nil
}

// lookup returns nil if the GroupVersion does not serve the name.
func (d *discovery) lookup(ctx context.Context, r request, gv schema.GroupVersion) (*servedResource, error) {
	list, err := d.resources.get(gv.String(), func() (*metav1.APIResourceList, error) {
		return fetch[metav1.APIResourceList](ctx, d.cluster, "/"+apiPath(gv), discoveryTimeout)
	})
	if apierrors.IsNotFound(err) && gv.Group != "" {
		return nil, nil
	}
	if err != nil {
		return nil, failure.Errorf(ReasonDiscoveryFailed, "discovery of %s fails: %w", gv, err)
	}
	index := slices.IndexFunc(list.APIResources, r.matches)
	if index < 0 {
		return nil, nil
	}
	resource := list.APIResources[index]
	has := func(subresource string) bool {
		return slices.ContainsFunc(list.APIResources, func(other metav1.APIResource) bool {
			return other.Name == resource.Name+"/"+subresource
		})
	}
	return &servedResource{APIResource: resource, gv: gv, status: has("status"), scale: has("scale")}, nil
}
