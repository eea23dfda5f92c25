package streams

import (
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

func (h *Handler) forward(w http.ResponseWriter, r *http.Request, asked route.Route, found object) {
	real := asked
	real.Workspace, real.Namespace = "", found.real.Namespace
	r.Header.Del("Accept-Encoding")
	route.Hop{
		URL: h.Client.URL + real.Path(), Transport: h.Client.Transport,
		Edit: func(answer *http.Response) error {
			if answer.StatusCode >= http.StatusBadRequest {
				return kube.ErrorOf(answer)
			}
			return nil
		},
		Failed: func(err error) { route.Fail(w, found.explain(err)) },
	}.Forward(w, r)
}

// explain puts the cluster's error into the tenant's names.
func (o object) explain(err error) error {
	status, answered := kube.StatusOf(err)
	if !answered {
		return fmt.Errorf("the syncer cannot reach its cluster: %w", err)
	}
	status.Message = translate.Message(status.Message, o.key, o.source.Object, o.real.Namespace)
	// The caller would otherwise look for the fault in their own rights.
	if status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden && strings.Contains(status.Message, `User "system:serviceaccount:`) {
		return route.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError,
			"the cluster does not let its syncer do this; its operator must apply the manifest of `kubectl kcp workload sync --gateway`")
	}
	return &apierrors.StatusError{ErrStatus: status}
}
