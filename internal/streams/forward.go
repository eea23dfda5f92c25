package streams

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// maxEdited is the size up to which a page or an error is put into the tenant's names.
const maxEdited = 2 << 20

func (h *Handler) forward(w http.ResponseWriter, r *http.Request, asked route.Route, found object) {
	real := asked
	real.Workspace, real.Namespace = "", found.real.Namespace
	r.Header.Del("Accept-Encoding")
	route.Hop{
		URL: h.Client.URL + real.Path(), Transport: h.Client.Transport,
		Edit: func(answer *http.Response) error {
			if asked.Subresource == route.Proxy {
				return editProxied(answer, real, asked)
			}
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

// editProxied turns round the links that the API server has pointed at itself.
func editProxied(answer *http.Response, real, asked route.Route) error {
	real.Below, asked.Below = "", ""
	server := answer.Request.URL
	links := strings.NewReplacer("https://"+server.Host+real.Path(), asked.Path(), real.Path(), asked.Path(), real.Namespace, asked.Namespace)
	if location := answer.Header.Get("Location"); location != "" {
		answer.Header.Set("Location", links.Replace(location))
	}
	kind := answer.Header.Get("Content-Type")
	failure := answer.StatusCode >= http.StatusBadRequest && strings.HasPrefix(kind, "application/json")
	if !failure && !strings.HasPrefix(kind, "text/html") || answer.Header.Get("Content-Encoding") != "" || answer.Request.Method == http.MethodHead {
		return nil
	}
	start, err := io.ReadAll(io.LimitReader(answer.Body, maxEdited))
	answer.Header.Del("Content-Length")
	answer.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewBufferString(links.Replace(string(start))), answer.Body), answer.Body}
	return err
}
