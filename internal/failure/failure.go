// Package failure says why an API is not published, on its way from a cluster
// to tenants. The import and the export share it.
package failure

import (
	"errors"
	"fmt"
)

// ReasonPublishFailed is the reason of every error that has no other: kcp could not be read or written.
const ReasonPublishFailed = "PublishFailed"

// Failure is about one resource, named plural.group.
type Failure struct {
	Resource string
	Reason   string
	Message  string
}

// Of returns the failure that an error means for a resource.
func Of(resource string, err error) Failure {
	return Failure{Resource: resource, Reason: ReasonOf(err), Message: err.Error()}
}

type reasoned struct {
	error
	reason string
}

// Errorf returns an error that knows its reason.
func Errorf(reason, format string, args ...any) error {
	return reasoned{error: fmt.Errorf(format, args...), reason: reason}
}

// ReasonOf returns the reason within an error.
func ReasonOf(err error) string {
	if known, ok := errors.AsType[reasoned](err); ok {
		return known.reason
	}
	return ReasonPublishFailed
}
