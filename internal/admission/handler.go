// Package admission answers kcp's question whether a tenant's write may be stored, by trying its copy in the cluster.
//
// It has none of Kubernetes' rules itself. Whenever it cannot be sure, it fails, and kcp then stores the object.
package admission

import (
	"cmp"
	"context"
	"crypto/hmac"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/shares"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// maxAtOnce is how many of one workspace's writes are tried at a time.
const maxAtOnce = 32

// Handler serves route.ReviewPrefix.
type Handler struct {
	Target workload.Identity
	// Client reaches the cluster. Trials are never parked or repeated, and their failures are no fault of syncing.
	Client  kube.Client
	Sources *upstream.Sources
	Cluster *downstream.Cluster
	// Preview translates a source without making anything.
	Preview func(ctx context.Context, source upstream.Source, copied *kube.Object) (*translate.Desired, error)
	StandIn *StandIn
	// Shares may be nil.
	Shares *shares.Controller

	running route.Slots
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if token := strings.TrimPrefix(r.URL.Path, route.ReviewPrefix); !hmac.Equal([]byte(token), []byte(route.PassOf(h.Target).Token)) {
		route.Fail(w, route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "only kcp may ask this; run `kubectl kcp workload sync` to renew its webhook"))
		return
	}
	var review admissionv1.AdmissionReview
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, route.MaxReview)).Decode(&review) != nil || review.Request == nil {
		route.Fail(w, apierrors.NewBadRequest("this is no AdmissionReview of at most 7 MiB"))
		return
	}
	response, err := h.review(r.Context(), review.Request)
	if err != nil {
		if !route.Redirect(w, err) {
			route.Fail(w, apierrors.NewServiceUnavailable("the cluster cannot judge this now")) // The cause may quote the object.
		}
		return
	}
	response.UID = review.Request.UID
	route.Write(w, admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
}

func (h *Handler) review(ctx context.Context, request *admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
	allowed, object := admissionv1.AdmissionResponse{Allowed: true}, &kube.Object{}
	if err := json.Unmarshal(request.Object.Raw, object); err != nil {
		return allowed, err
	}
	if object.Namespace = request.Namespace; object.Name == "" {
		object.Name = object.GenerateName[:min(len(object.GenerateName), maxNameStem)] + "xxxxx"
	}
	old := &kube.Object{}
	_ = json.Unmarshal(request.OldObject.Raw, old)       // A create has none.
	object.Cluster = cmp.Or(old.Cluster, object.Cluster) // On an update, the new object's annotation is whatever its sender wrote.
	resource := schema.GroupVersionResource(request.Resource)
	key := object.Key(resource.GroupResource())
	namespace, _ := h.Sources.Get(key.Home())
	switch _, mirror := object.Mirror(); {
	case !h.Sources.Copied(key.Resource):
		return allowed, nil
	case mirror:
		allowed.Warnings = mirrorWarnings(key.Resource, old, object)
		return allowed, nil
	case neverPlaced(key.Home(), namespace.Object):
		allowed.Warnings = []string{"namespace " + key.Home().Name + " is kept off every cluster, so this will have no effect"}
		return allowed, nil
	}
	if err := route.CheckPlacement(h.Target, namespace.Object); err != nil {
		return allowed, err
	}
	bindings := h.Sources.List(kube.APIBindings, key.Cluster, "")
	if len(bindings) == 0 || !h.running.Take(key.Cluster, maxAtOnce) {
		return allowed, errUnsure
	}
	defer h.running.Release(key.Cluster)
	t := &trial{Handler: h, resource: resource, source: upstream.Source{Object: object, Key: key, Shard: bindings[0].Shard}}
	return t.run(ctx, old)
}

// maxNameStem is how much of a generateName a server keeps.
const maxNameStem = 58

var errUnsure = errors.New("no verdict")

// neverPlaced takes nil for a namespace that we have yet to see.
func neverPlaced(key kube.Key, namespace *kube.Object) bool {
	return workload.IsSystemNamespace(key.Name) || namespace != nil && namespace.Flag(workload.AnnotationExclude)
}
