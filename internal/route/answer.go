package route

import (
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
)

// GreetingPath is where a gateway tells anybody that it is one.
const GreetingPath = "/gateway/hello"

// Greeting is its answer.
type Greeting struct {
	Gateway bool `json:"gateway"`
}

// Usage is one pod's metrics.
type Usage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Timestamp         metav1.Time     `json:"timestamp"`
	Window            metav1.Duration `json:"window"`
	Containers        json.RawMessage `json:"containers"`
}

// List is a list of any kind.
type List[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// Change is one line of a watch.
type Change[T any] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

// EventChange is one line of a syncer's watch.
type EventChange = Change[corev1.Event]

// ParamInitial, on a watch through the tunnel, asks for the Events that exist already.
const ParamInitial = "initial"

// Write answers with a document, or adds one to a watch.
func Write[T any](w http.ResponseWriter, document T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(document) // It fails only once the caller has gone.
}

// Refusal returns an error that Fail answers with that code and reason.
func Refusal(code int32, reason metav1.StatusReason, format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

// StatusOf returns an error as an API server would send it.
func StatusOf(err error) metav1.Status {
	status, found := kube.StatusOf(err)
	if !found {
		status = apierrors.NewServiceUnavailable(err.Error()).ErrStatus
	}
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

// Fail answers as an API server does, so that kubectl prints the message. It returns the code.
func Fail(w http.ResponseWriter, err error) int {
	status := StatusOf(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	Write(w, status)
	return int(status.Code)
}
