package streams

import (
	"errors"
	"net/http"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
)

// evict has the cluster judge an eviction by the tenant's PodDisruptionBudgets. A tenant's own Pod goes with its copy.
func (h *Handler) evict(w http.ResponseWriter, r *http.Request, found object) error {
	asked := &policyv1.Eviction{}
	if err := decodeBody(w, r, policyv1.SchemeGroupVersion, asked); err != nil {
		return err
	}
	options := metav1.DeleteOptions{}
	if asked.DeleteOptions != nil {
		options = *asked.DeleteOptions
	}
	if shown, _ := h.Sources.Get(found.key); options.Preconditions != nil && options.Preconditions.UID != nil &&
		(shown.Object == nil || shown.UID != *options.Preconditions.UID) {
		return apierrors.NewConflict(kube.Pods, found.key.Name, errReplaced)
	}
	dryRun := options.DryRun
	if r.URL.Query().Has("dryRun") {
		dryRun = []string{metav1.DryRunAll}
	}
	ref := kube.Ref{Resource: kube.Pods.WithVersion("v1"), Namespace: found.real.Namespace, Name: found.real.Name, Subresource: route.Eviction}
	_, err := kube.Create[struct{}](r.Context(), h.Client, ref, policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Name: ref.Name, Namespace: ref.Namespace},
		DeleteOptions: &metav1.DeleteOptions{
			Preconditions: metav1.NewUIDPreconditions(string(found.real.UID)), GracePeriodSeconds: options.GracePeriodSeconds, DryRun: dryRun,
		},
	})
	if err != nil {
		return found.explain(err)
	}
	if found.source.Key == found.key && len(dryRun) == 0 {
		if err := found.source.Delete(r.Context()); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	route.Write(w, metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess, Code: http.StatusCreated})
	return nil
}

var errReplaced = errors.New("the pod with that UID is gone")
