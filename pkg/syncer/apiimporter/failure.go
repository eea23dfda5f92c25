package apiimporter

import (
	"errors"
	"fmt"
)

// Reasons of a Failure.
const (
	// ReasonUnsupported means that the cluster does not serve the resource, or not in a way that can be synced.
	ReasonUnsupported = "Unsupported"
	// ReasonDiscoveryFailed means that the cluster could not say what it serves.
	ReasonDiscoveryFailed = "DiscoveryFailed"
	// ReasonInvalidSchema means that kcp would not accept the resource's schema.
	ReasonInvalidSchema = "InvalidSchema"
	// ReasonIncompatible means that the cluster's API changed in a way that kcp cannot follow.
	ReasonIncompatible = "Incompatible"
	// ReasonPublishFailed means that kcp did not take the import.
	ReasonPublishFailed = "PublishFailed"
	// ReasonAmbiguous means that the name fits resources of several groups.
	ReasonAmbiguous = "Ambiguous"
)

// Failure says why one resource has no current import.
type Failure struct {
	// Resource is plural.group, or the name as it was typed if that did not resolve.
	// It is "apiresourceimports" when kcp is out of reach, which concerns them all.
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
