// Package retry decides what an error means and when to try again: error
// classes, backoff, a queue that is fair to workspaces, and gates that park
// every key of a failing API behind one probe.
package retry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
)

// Class says what an error means. Its value serves as a condition's reason.
type Class string

// The classes.
const (
	// OK is no error.
	OK Class = ""
	// NotFound means the server named the object as missing. On a write that is no proof.
	NotFound Class = "NotFound"
	// RouteMissing means the API or subresource is not served. It says nothing of the object.
	RouteMissing Class = "APINotServed"
	// Conflict means our view was stale.
	Conflict Class = "Conflict"
	// Rejected means this object cannot be written as it is.
	Rejected Class = "Rejected"
	// Forbidden means we lack a permission.
	Forbidden Class = "Forbidden"
	// Unauthorized means the server does not accept our credentials.
	Unauthorized Class = "Unauthorized"
	// Throttled means the server asked us to slow down.
	Throttled Class = "Throttled"
	// Unreachable means no answer came from the server, or a fence kept the request from it.
	Unreachable Class = "Unreachable"
	// Failing is a server error or a timeout, which one object or one webhook can cause.
	Failing Class = "ServerError"
)

var failureClasses = []Class{NotFound, RouteMissing, Conflict, Rejected, Forbidden, Unauthorized, Throttled, Unreachable, Failing}

// ErrNotServed is the RouteMissing that discovery, not a request, found.
var ErrNotServed = errors.New("the API is not served")

// accessDenied tells an authorizer's 403 from those of quota and admission.
var accessDenied = regexp.MustCompile(`^(\S+ )?("[^"]*" )?(is )?forbidden: User "`)

// Classify returns the class of an error, also of a parked one.
func Classify(err error) Class {
	if err == nil {
		return OK
	}
	if errors.Is(err, ErrNotServed) {
		return RouteMissing
	}
	if status, ok := kube.StatusOf(err); ok {
		return classifyStatus(status)
	}
	if errors.As(err, new(*kube.ConnectionError)) && !errors.Is(err, context.DeadlineExceeded) || fenced(err) {
		return Unreachable
	}
	return Failing
}

func fenced(err error) bool { return errors.As(err, new(*kube.FencedError)) }

// deniedByRule matches the refusal of a webhook or an admission policy. Its author, who may be a tenant, chooses the code.
var deniedByRule = regexp.MustCompile(`^admission webhook "|^\S+ "[^"]*" is forbidden: ValidatingAdmissionPolicy `)

func classifyStatus(status metav1.Status) Class {
	if deniedByRule.MatchString(status.Message) {
		return Rejected
	}
	switch status.Code {
	case http.StatusNotFound:
		if status.Details != nil && status.Details.Name != "" && status.Message != routeMessage {
			return NotFound
		}
		return RouteMissing
	case http.StatusMethodNotAllowed:
		return RouteMissing
	case http.StatusConflict, http.StatusGone:
		return Conflict
	case http.StatusUnauthorized:
		return Unauthorized
	case http.StatusForbidden:
		return classifyForbidden(status)
	case http.StatusTooManyRequests:
		return Throttled
	case http.StatusRequestTimeout:
		return Failing
	}
	if status.Code >= http.StatusBadRequest && status.Code < http.StatusInternalServerError || unfitForSchema.MatchString(status.Message) {
		return Rejected
	}
	return Failing
}

const routeMessage = "the server could not find the requested resource"

// unfitForSchema matches the 500 with which an apply refuses an unknown or mistyped field.
var unfitForSchema = regexp.MustCompile(`^(Internal error occurred: )?(failed to create typed patch object|failed to convert new object)`)

// admissionDenied matches the 403s that are about one object.
var admissionDenied = regexp.MustCompile(`^\S+ "[^"]*" is forbidden: `)

func classifyForbidden(status metav1.Status) Class {
	switch {
	case apierrors.HasStatusCause(&apierrors.StatusError{ErrStatus: status}, corev1.NamespaceTerminatingCause):
		return Conflict
	case !accessDenied.MatchString(status.Message) && admissionDenied.MatchString(status.Message):
		return Rejected
	}
	return Forbidden
}

// Gone reports whether a read's error says that this very object does not
// exist, as opposed to its namespace, its API or its workspace.
func Gone(err error, name string) bool {
	status, _ := kube.StatusOf(err)
	return Classify(err) == NotFound && status.Details.Name == name
}

// AffectsServer reports whether the class is about a whole server.
func (c Class) AffectsServer() bool { return c == Unreachable || c == Unauthorized || c == Throttled }

// Topic is shared by everything that fails on one host in one way, so that an
// outage is logged once and not for each watch.
func Topic(server string, class Class) string {
	if parsed, err := url.Parse(server); err == nil {
		server = parsed.Host
	}
	if class == Unauthorized || class == Forbidden {
		return "access to " + server
	}
	return server + ": " + string(class)
}
