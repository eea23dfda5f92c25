package webhooks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxAtOnce is how many calls of one workspace's are under way at a time. A pod's review holds one while its webhooks hold others.
const maxAtOnce = 128

// ServeHTTP serves route.ReviewPrefix, for the tokens of hooks.
func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	hook, genuine := route.PassOf(c.Target).HookOf(strings.TrimPrefix(r.URL.Path, route.ReviewPrefix))
	if !genuine {
		route.Fail(w, route.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "only kcp and the cluster may call this"))
		return
	}
	if !c.current(hook.Workspace) {
		http.Error(w, "the cluster's syncer is starting, or cannot reach kcp", route.StatusAskAnother)
		return
	}
	held := &holding{of: &c.bytes, workspace: hook.Workspace}
	defer held.release()
	ctx, cancel := context.WithTimeout(r.Context(), route.ReviewTimeout(r.URL.Query()))
	defer cancel()
	answer, err := c.answer(ctx, hook, r.Body, held)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer) // It fails only once the caller has gone.
	} else if !route.Redirect(w, err) {
		http.Error(w, err.Error(), http.StatusBadGateway) // A server quotes plain text, with this code, to whoever made the request.
	}
}

func (c *Controller) answer(ctx context.Context, hook route.Hook, body io.Reader, held *holding) ([]byte, error) {
	switch {
	case !c.consents(hook.Workspace):
		return nil, errors.New("the workspace does not let its location call its webhooks: run `kubectl kcp workload bind --webhooks`")
	case !c.calls.Take(hook.Workspace, maxAtOnce):
		return nil, fmt.Errorf("%d calls of this workspace's webhooks are under way already", maxAtOnce)
	}
	defer c.calls.Release(hook.Workspace)
	review, err := held.read(body)
	if err != nil {
		return nil, err
	}
	switch hook.Sort {
	case route.NewCRD:
		return answerReview(review, func(r *admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
			return c.admitCRD(hook, r)
		})
	case route.NewPod:
		return answerReview(review, func(r *admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
			return c.admitPod(ctx, hook, r)
		})
	default:
	}
	answer, err := c.call(ctx, held, c.serviceOf(hook), review)
	if err == nil && hook.Sort == route.MutatingExported {
		return keepWorkspace(answer, hook.Workspace)
	}
	return answer, err
}

// serviceOf reads the tenant's own configuration for each call, so a new CA counts at once.
func (c *Controller) serviceOf(hook route.Hook) registration.WebhookClientConfig {
	resource := map[route.Sort]schema.GroupResource{
		route.Mutating: kube.MutatingWebhooks, route.MutatingExported: kube.MutatingWebhooks, route.Conversion: kube.CRDs,
		route.Validating: kube.ValidatingWebhooks, route.ValidatingExported: kube.ValidatingWebhooks,
	}[hook.Sort]
	source, found := c.Sources.Get(kube.Key{Resource: resource, Cluster: hook.Workspace, Name: hook.Object})
	if !found {
		return registration.WebhookClientConfig{}
	}
	for _, webhook := range twins.Read(source.Object).Webhooks {
		if webhook.Name == hook.Name {
			return webhook.ClientConfig
		}
	}
	return twins.ConversionService(source.Object)
}

// keepWorkspace ends a webhook's patch with the annotation by which later webhooks know whose object this is.
func keepWorkspace(answer []byte, workspace string) ([]byte, error) {
	var review admissionv1.AdmissionReview
	if err := kjson.Unmarshal(answer, &review); err != nil || review.Response == nil {
		return nil, errors.New("the webhook's answer is no AdmissionReview")
	}
	if len(review.Response.Patch) > 0 {
		var steps []json.RawMessage
		if json.Unmarshal(review.Response.Patch, &steps) != nil {
			return nil, errors.New("the webhook's patch is no JSON patch")
		}
		last, _ := json.Marshal(kube.SetAnnotation(workload.AnnotationCluster, workspace)) // Strings always encode.
		review.Response.Patch, _ = json.Marshal(append(steps, last))
	}
	return json.Marshal(review)
}

func answerReview(body []byte, admit func(*admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error)) ([]byte, error) {
	var review admissionv1.AdmissionReview
	if json.Unmarshal(body, &review) != nil || review.Request == nil {
		return nil, errors.New("this is no AdmissionReview")
	}
	response, err := admit(review.Request)
	if err != nil {
		return nil, err
	}
	response.UID = review.Request.UID
	return json.Marshal(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: &response})
}

func allow(steps []kube.Step) (response admissionv1.AdmissionResponse, err error) {
	if response.Allowed = true; len(steps) > 0 {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch, err = json.Marshal(steps)
	}
	return response, err
}

func (c *Controller) admitCRD(hook route.Hook, request *admissionv1.AdmissionRequest) (admissionv1.AdmissionResponse, error) {
	crd, err := kube.Decode(request.Object.Raw)
	gateway, _, offered := c.gateway()
	if err != nil || !offered {
		return allow(nil)
	}
	stored, err := kube.Decode(request.OldObject.Raw)
	if err != nil {
		stored = crd // It is being created.
	}
	undo := twins.UndoNudge(crd, request.OldObject.Raw)
	if len(undo) > 0 {
		crd = stored
	}
	return allow(append(undo, twins.Workspace{Name: hook.Workspace, Gateway: gateway}.PointAtGateway(crd, stored)...))
}
