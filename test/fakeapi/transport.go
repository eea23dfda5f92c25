package fakeapi

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Transport answers requests without a socket, so that a test can run on the fake clock of testing/synctest.
type Transport func(*http.Request) (*http.Response, error)

// RoundTrip calls the function, unless the request has been cancelled.
func (f Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return f(req)
}

// Reply is a Transport's successful answer.
func Reply[T any](body T) (*http.Response, error) { return reply(http.StatusOK, body) }

// Refuse is a Transport's answer with an error's Status.
func Refuse(err *apierrors.StatusError) (*http.Response, error) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return reply(int(status.Code), status)
}

func reply[T any](code int, body T) (*http.Response, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(data))}, nil
}
