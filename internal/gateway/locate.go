package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/kcp-dev/logicalcluster/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxTargets bounds how many one request may ask, since tenants can write the markers that name them.
const maxTargets = 32

// whereabouts says where to ask.
type whereabouts struct {
	// cluster is the workspace's logical cluster.
	cluster string
	// targets are keys. A forged one finds nothing, since each syncer serves only what it runs for that cluster.
	targets []string
}

// locate also checks the caller's right in the logical cluster that it finds. A path may lead to a
// server that a tenant has mounted there, which could allow everything and name any cluster.
func (c caller) locate(r *http.Request, asked route.Route) (whereabouts, error) {
	found, err := c.readWhereabouts(r.Context(), asked)
	if err != nil || len(found.targets) == 0 {
		return whereabouts{}, err
	}
	if !isClusterName(found.cluster) {
		return whereabouts{}, errors.New("kcp does not say which logical cluster this workspace is")
	}
	asked.Workspace = found.cluster
	return found, c.mayAsk(r, asked)
}

func isClusterName(text string) bool {
	return !strings.Contains(text, ":") && logicalcluster.Name(text).IsValid()
}

// readWhereabouts reads, as the caller, the first of these that they may see: the object, its namespace, the namespace's pods.
func (c caller) readWhereabouts(ctx context.Context, asked route.Route) (whereabouts, error) {
	ref := func(resource schema.GroupResource, namespace, name string) kube.Ref {
		return kube.Ref{Cluster: asked.Workspace, Resource: resource.WithVersion("v1"), Namespace: namespace, Name: name}
	}
	refs := []kube.Ref{ref(kube.Namespaces, "", asked.Namespace), ref(kube.Pods, asked.Namespace, "")}
	if asked.Subresource != "" {
		refs = slices.Insert(refs, 0, ref(asked.Resource.GroupResource(), asked.Namespace, asked.Key().Name))
	}
	var first error
	for _, ref := range refs {
		objects, err := c.readMetadata(ctx, ref)
		if err == nil {
			return whereaboutsOf(objects), nil
		}
		if asked.Subresource == "" && apierrors.IsNotFound(err) {
			return whereabouts{}, nil // A namespace that does not exist has an empty list.
		}
		first = cmp.Or(first, err)
	}
	return whereabouts{}, first
}

func (c caller) readMetadata(ctx context.Context, ref kube.Ref) ([]metav1.PartialObjectMetadata, error) {
	if ref.Name == "" {
		list, err := readList[metav1.PartialObjectMetadata](ctx, c.kcp, ref.Path(), url.Values{"limit": {"500"}})
		return list.Items, err
	}
	object, err := kube.Get[metav1.PartialObjectMetadata](ctx, c.kcp, ref)
	if err != nil {
		return nil, err
	}
	return []metav1.PartialObjectMetadata{*object}, nil
}

var targetKey = regexp.MustCompile(`^[0-9A-Za-z]{1,63}$`)

func whereaboutsOf(objects []metav1.PartialObjectMetadata) (w whereabouts) {
	for _, object := range objects {
		w.cluster = object.Annotations[workload.AnnotationCluster]
		for _, key := range targetsNamedBy(object.ObjectMeta) {
			if targetKey.MatchString(key) && !slices.Contains(w.targets, key) && len(w.targets) < maxTargets {
				w.targets = append(w.targets, key)
			}
		}
	}
	return w
}

// targetsNamedBy reads the markers of a mirror, a source and a namespace, on either generation of kcp.
func targetsNamedBy(object metav1.ObjectMeta) []string {
	keys := []string{object.Labels[workload.LabelMirror]}
	for _, name := range slices.Concat(object.Finalizers, slices.Sorted(maps.Keys(object.Labels))) {
		for _, prefix := range []string{workload.FinalizerPrefix, workload.LabelStatePrefix} {
			if key, found := strings.CutPrefix(name, prefix); found {
				keys = append(keys, key)
			}
		}
	}
	for name, value := range object.Annotations {
		location, found := strings.CutPrefix(name, workload.AnnotationPlacementPrefix)
		if !found {
			continue
		}
		placement, _ := workload.ParsePlacement(value)
		for _, grant := range []*workload.Grant{placement.Target, placement.Next} {
			if grant != nil {
				keys = append(keys, workload.Identity{Cluster: location, Name: grant.Name}.Key())
			}
		}
	}
	return keys
}
