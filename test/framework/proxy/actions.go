package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Respond answers with a JSON body, and does not forward.
func Respond(code int, body string) Action {
	return func(context.Context, Request, func() *http.Response) *http.Response {
		return newResponse(code, "application/json", []byte(body))
	}
}

// PlainNotFound answers as a virtual workspace does for an API that it does not serve.
func PlainNotFound() Action {
	return func(context.Context, Request, func() *http.Response) *http.Response {
		return newResponse(http.StatusNotFound, "text/plain; charset=utf-8", []byte("404 page not found\n"))
	}
}

// RouteNotFound answers with the Status of a missing API, which names no object.
func RouteNotFound() Action {
	return Error(&apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound,
		Message: "the server could not find the requested resource", Details: &metav1.StatusDetails{},
	}})
}

// ObjectNotFound answers that the requested object does not exist.
func ObjectNotFound() Action {
	return func(_ context.Context, r Request, _ func() *http.Response) *http.Response {
		return statusResponse(apierrors.NewNotFound(schema.GroupResource{Group: r.Group, Resource: r.Resource}, r.Name).Status())
	}
}

// Status answers with a Status of that code and its usual reason.
func Status(code int) Action {
	reasons := map[int]metav1.StatusReason{
		400: metav1.StatusReasonBadRequest, 401: metav1.StatusReasonUnauthorized, 403: metav1.StatusReasonForbidden,
		404: metav1.StatusReasonNotFound, 405: metav1.StatusReasonMethodNotAllowed, 409: metav1.StatusReasonConflict,
		410: metav1.StatusReasonExpired, 422: metav1.StatusReasonInvalid, 429: metav1.StatusReasonTooManyRequests,
		500: metav1.StatusReasonInternalError, 503: metav1.StatusReasonServiceUnavailable, 504: metav1.StatusReasonTimeout,
	}
	return Error(&apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: int32(code), Reason: reasons[code], Message: "injected: " + http.StatusText(code),
	}})
}

// TooManyRequests answers 429 with a Retry-After header.
func TooManyRequests(retryAfterSeconds int) Action {
	return Error(apierrors.NewTooManyRequests("injected: too many requests", retryAfterSeconds))
}

// Error answers with the Status of an error made by package k8s.io/apimachinery/pkg/api/errors.
func Error(err apierrors.APIStatus) Action {
	return func(context.Context, Request, func() *http.Response) *http.Response {
		return statusResponse(err.Status())
	}
}

// Delay waits before it forwards. A request whose client gives up meanwhile is not forwarded.
func Delay(d time.Duration) Action {
	return func(ctx context.Context, _ Request, forward func() *http.Response) *http.Response {
		select {
		case <-time.After(d):
			return forward()
		case <-ctx.Done():
			return nil
		}
	}
}

// Rewrite edits the body of a successful answer. It leaves watches alone.
func Rewrite(edit func(request Request, body []byte) []byte) Action {
	return func(_ context.Context, r Request, forward func() *http.Response) *http.Response {
		response := forward()
		if response == nil || r.Verb == "watch" || response.StatusCode >= http.StatusMultipleChoices {
			return response
		}
		return buffered(response, func(body []byte) []byte { return edit(r, body) })
	}
}

// DropReply forwards the request, so that it takes effect, and loses the answer.
func DropReply() Action {
	return func(_ context.Context, _ Request, forward func() *http.Response) *http.Response {
		if response := forward(); response != nil {
			_ = response.Body.Close()
		}
		return nil
	}
}

// Before calls the hook and then forwards, unless the client has gone by then.
func Before(hook func(Request)) Action {
	return func(_ context.Context, r Request, forward func() *http.Response) *http.Response {
		hook(r)
		return forward()
	}
}

// After calls the hook once the server has answered and before the client hears
// of it. A hook that kills the client thereby loses the reply.
func After(hook func(Request)) Action {
	return func(_ context.Context, r Request, forward func() *http.Response) *http.Response {
		response := forward()
		hook(r)
		return response
	}
}

// AfterReply calls the hook once the answer has been sent to the client.
func AfterReply(hook func(Request)) Action {
	return func(_ context.Context, r Request, forward func() *http.Response) *http.Response {
		response := forward()
		if response != nil {
			response.Body = closeHook{response.Body, func() { hook(r) }}
		}
		return response
	}
}

type closeHook struct {
	io.ReadCloser
	hook func()
}

func (c closeHook) Close() error {
	defer c.hook()
	return c.ReadCloser.Close()
}

func buffered(response *http.Response, edit func([]byte) []byte) *http.Response {
	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	if err != nil {
		return nil
	}
	response.Header.Del("Etag") // It stands for the unedited body.
	response.Body = io.NopCloser(bytes.NewReader(edit(body)))
	return response
}

func statusResponse(status metav1.Status) *http.Response {
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	body, _ := json.Marshal(status) // A Status always encodes.
	response := newResponse(int(status.Code), "application/json", body)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		response.Header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	return response
}

func newResponse(code int, contentType string, body []byte) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(body))}
}
