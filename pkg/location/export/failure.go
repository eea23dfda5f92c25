package export

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"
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

// report logs a failure when it starts. Waiting is part of every rollout of a new API, so it is not logged.
func (c *Controller) report(ctx context.Context, failures []Failure) {
	for _, f := range failures {
		known := slices.ContainsFunc(c.logged, func(old Failure) bool { return old.Resource == f.Resource && old.Reason == f.Reason })
		if !known && f.Reason != ReasonWaiting {
			klog.FromContext(ctx).Error(errors.New(f.Message), "Cannot export API", "resource", f.Resource, "reason", f.Reason)
		}
	}
	c.logged = slices.Clone(failures)
	if c.config.Report != nil {
		c.config.Report(failures)
	}
}
