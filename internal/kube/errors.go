package kube

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ConnectionError means that no whole answer arrived. A write may still have happened.
type ConnectionError struct {
	Server string
	Err    error
}

func (e *ConnectionError) Error() string { return "cannot reach " + e.Server + ": " + e.Err.Error() }
func (e *ConnectionError) Unwrap() error { return e.Err }

// ErrorOf reads the error in an answer that did not come through a Client.
func ErrorOf(resp *http.Response) error { return responseError(resp.Request.Method, resp) }

// responseError never adds the object's name to a 404, as client-go does, so a
// name in the details is always the server's own word.
func responseError(method string, resp *http.Response) error {
	data, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // The code alone is enough to go on.
	retryAfter, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32)
	var status metav1.Status
	if json.Unmarshal(data, &status) != nil || status.Kind != "Status" {
		text := strings.TrimSpace(string(data[:min(len(data), 200)]))
		return apierrors.NewGenericServerResponse(resp.StatusCode, method, schema.GroupResource{}, "", text, int(retryAfter), true)
	}
	status.Code = int32(resp.StatusCode)
	if status.Details != nil {
		// kcp relays this cause from the server behind it. Here it means that the answer itself was no Status.
		status.Details.Causes = slices.DeleteFunc(status.Details.Causes, func(c metav1.StatusCause) bool {
			return c.Type == metav1.CauseTypeUnexpectedServerResponse
		})
	}
	if retryAfter > 0 {
		if status.Details == nil {
			status.Details = &metav1.StatusDetails{}
		}
		status.Details.RetryAfterSeconds = int32(retryAfter)
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// StatusOf returns the server's answer within an error, if it holds one.
func StatusOf(err error) (metav1.Status, bool) {
	var status *apierrors.StatusError
	if !errors.As(err, &status) {
		return metav1.Status{}, false
	}
	return status.ErrStatus, true
}
