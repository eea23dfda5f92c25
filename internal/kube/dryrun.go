package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Trial is what a server makes of a write that it does not store.
type Trial struct {
	Object   Map
	Warnings []string
}

// DryRun tries a forced apply of the object at ref or, if that has no name, a create.
func DryRun(ctx context.Context, c Client, ref Ref, object Map) (Trial, error) {
	req := request{method: http.MethodPost, path: ref.Path(), contentType: "application/json", query: url.Values{"dryRun": {metav1.DryRunAll}}}
	if ref.Name != "" {
		req.method, req.contentType = http.MethodPatch, string(types.ApplyPatchType)
		req.query.Set("force", "true")
	}
	return try(ctx, c, req, object)
}

// DryMerge tries a merge patch. It has the server keep no record of who set which field, which is half the work of a write.
func DryMerge(ctx context.Context, c Client, ref Ref, patch Map) (Trial, error) {
	return try(ctx, c, request{
		method: http.MethodPatch, path: ref.Path(), contentType: string(types.MergePatchType),
		query: url.Values{"dryRun": {metav1.DryRunAll}, "fieldValidation": {metav1.FieldValidationStrict}},
	}, withMetadata(patch, Map{"managedFields": []Map{{}}}))
}

func try(ctx context.Context, c Client, req request, object Map) (Trial, error) {
	listener := &warningListener{next: c.Transport}
	c.Transport = listener
	data, err := write[json.RawMessage](ctx, c, req, object)
	trial := Trial{Warnings: listener.warnings}
	if err != nil {
		return trial, err
	}
	err = kjson.Unmarshal(*data, &trial.Object)
	return trial, err
}

type warningListener struct {
	next     http.RoundTripper
	warnings []string
}

func (l *warningListener) RoundTrip(r *http.Request) (*http.Response, error) {
	answer, err := l.next.RoundTrip(r)
	if err == nil {
		warnings, _ := utilnet.ParseWarningHeaders(answer.Header["Warning"]) // It skips those that it cannot read.
		for _, warning := range warnings {
			l.warnings = append(l.warnings, warning.Text)
		}
	}
	return answer, err
}
