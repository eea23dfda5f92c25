// Package streams is the syncer's one handler for what comes through a tunnel: logs, exec, Events and the like.
// Requests name things as tenants do. It alone turns those names into the cluster's, and serves nothing but tenants' own.
package streams

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Handler takes the caller's rights for granted: the other end of the tunnel has asked kcp.
type Handler struct {
	// Client reaches the cluster. It must have been connected with HTTP1.
	Client   kube.Client
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Children *downstream.Children
	Notices  *downstream.Notices
	Settings translate.Settings

	recent recentEvents
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route.TakeIdentity(r.Header)
	if err := h.serve(w, r); err != nil {
		route.Fail(w, err)
	}
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	asked, err := route.Parse(r.URL.EscapedPath())
	if errors.Is(err, route.ErrOther) {
		return route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "the syncer serves only the streams, Events and metrics of tenants' pods")
	}
	if err == nil {
		_, err = asked.Right(r.Method, r.URL.Query())
	}
	switch {
	case err != nil:
		return err
	case asked.Resource == route.PodMetrics:
		return h.usage(w, r, asked)
	case asked.Subresource == "":
		return h.events(w, r, asked)
	}
	found, err := h.find(asked.Key())
	if err != nil {
		return err
	}
	switch sub := asked.Subresource; {
	case sub == route.Eviction:
		return h.evict(w, r, found)
	case sub == route.Proxy:
		return h.proxy(w, r, asked, found)
	case sub != route.Log && holdsClusterToken(found):
		return route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden,
			"pod %q is run by an operator of the cluster, and has a token of that cluster: you can read its log, but not enter it", found.key.Name)
	case sub == route.Debug:
		return h.debug(w, r, found)
	}
	h.forward(w, r, asked, found)
	return nil
}

// object is a pod or a Service of a tenant's.
type object struct {
	key  kube.Key
	real *kube.Object
	// source is that of the object itself, or of the workload that made it. It has no Object for an orphan.
	source upstream.Source
}

// holdsClusterToken can be true only for a pod whose spec we have not translated, such as that of a custom resource or a claim.
func holdsClusterToken(found object) bool {
	if found.source.Object == nil || translate.RunsPods(found.source.Key.Resource) {
		return false
	}
	spec := kube.Field[corev1.PodSpec](found.real, "spec")
	return spec.AutomountServiceAccountToken == nil || *spec.AutomountServiceAccountToken || slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
	})
}

// find goes by the cluster's own record of who made what, and never by a mirror, which a tenant can write.
func (h *Handler) find(key kube.Key) (object, error) {
	if !h.Children.Listed() || !h.Sources.Settled() && len(h.Sources.All(key.Cluster, key.Namespace)) == 0 {
		return object{}, errors.New("the cluster's syncer is starting; try again")
	}
	if lineage := h.lineage(key); lineage != nil {
		root := lineage[len(lineage)-1]
		if root.Loose {
			return object{key: key, real: lineage[0].Object}, nil
		}
		if source, found := h.Sources.Get(root.Key); found && translate.MadeFrom(root.Object, source.Object) {
			return object{key: key, real: lineage[0].Object, source: source}, nil
		}
	}
	if source, found := h.Sources.Get(key); found && !translate.Finished(key.Resource, source.Object) {
		return object{}, apierrors.NewBadRequest(fmt.Sprintf(
			"%s %[2]q is not in its cluster; `kubectl kcp workload trace %[1]s/%[2]s -n %s` says why", key.Resource, key.Name, key.Namespace))
	}
	return object{}, apierrors.NewNotFound(key.Resource, key.Name)
}

// lineage is nil also while the cache of that kind is not there.
func (h *Handler) lineage(key kube.Key) []downstream.Member {
	if copied, _ := h.Cluster.Copy(key); copied != nil {
		return []downstream.Member{{Object: copied, Key: key}}
	}
	if child := h.Children.Get(key); child != nil {
		lineage, _ := h.Children.Lineage(key, child)
		return lineage
	}
	return nil
}

// namespaces returns the cluster's namespaces that a route covers, by the tenant's names.
func (h *Handler) namespaces(asked route.Route) map[string]string {
	all := h.Cluster.NamespacesOf(asked.Workspace)
	for name := range all {
		if asked.Namespace != "" && name != asked.Namespace {
			delete(all, name)
		}
	}
	return all
}
