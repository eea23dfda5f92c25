package export

import (
	"errors"
	"fmt"
)

// Reasons of a Failure.
const (
	// ReasonWaiting means that a new API is not exported until more targets have imported it.
	ReasonWaiting = "WaitingForTargets"
	// ReasonIncompatible means that the targets disagree, or that a change would lose data.
	ReasonIncompatible = "Incompatible"
	// ReasonInvalidSchema means that kcp does not accept the schema.
	ReasonInvalidSchema = "InvalidSchema"
	// ReasonPublishFailed means that kcp could not be read or written. It is retried.
	ReasonPublishFailed = "PublishFailed"
)

// Failure says why an API is not exported as the targets serve it.
type Failure struct {
	// Resource is plural.group. A failure of the whole export has "apiexports".
	Resource string
	Reason   string
	Message  string
}

// reasonError is an error that knows its Failure's reason.
type reasonError struct {
	error
	reason string
}

func failf(reason, format string, args ...any) error {
	return reasonError{error: fmt.Errorf(format, args...), reason: reason}
}

func reasonOf(err error) string {
	if known, ok := errors.AsType[reasonError](err); ok {
		return known.reason
	}
	return ReasonPublishFailed
}

func newFailure(resource string, err error) Failure {
	return Failure{Resource: resource, Reason: reasonOf(err), Message: err.Error()}
}
