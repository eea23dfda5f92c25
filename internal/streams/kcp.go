package streams

import (
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// ServeKCP is for the tunnel of kcp v0.11, which names a pod by its namespace in the cluster.
func (h *Handler) ServeKCP(w http.ResponseWriter, r *http.Request) {
	rest, _ := strings.CutPrefix(r.URL.EscapedPath(), "/api/v1/namespaces/")
	namespace, rest, _ := strings.Cut(rest, "/")
	key, ours := h.Cluster.Locate(namespace)
	to, err := url.Parse(kube.Ref{Cluster: key.Cluster, Resource: kube.Pods.WithVersion("v1"), Namespace: key.Namespace}.Path() +
		strings.TrimPrefix(rest, kube.Pods.Resource))
	if !ours || !strings.HasPrefix(rest, kube.Pods.Resource+"/") || err != nil {
		route.Fail(w, apierrors.NewNotFound(kube.Namespaces, namespace))
		return
	}
	r.URL.Path, r.URL.RawPath = to.Path, to.RawPath
	h.ServeHTTP(w, r)
}
