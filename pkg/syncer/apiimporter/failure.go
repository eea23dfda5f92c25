package apiimporter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"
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

// report logs a failure when it starts and when it ends. Messages are not
// compared, since they can differ from one retry to the next.
func (i *Importer) report(ctx context.Context, failures []Failure) {
	logger := klog.FromContext(ctx)
	for _, f := range failures {
		if !slices.ContainsFunc(i.logged, func(old Failure) bool { return old.Resource == f.Resource && old.Reason == f.Reason }) {
			logger.Error(errors.New(f.Message), "Cannot import API", "resource", f.Resource, "reason", f.Reason)
		}
	}
	for _, old := range i.logged {
		if !slices.ContainsFunc(failures, func(f Failure) bool { return f.Resource == old.Resource }) {
			logger.Info("API import recovered", "resource", old.Resource)
		}
	}
	i.logged = slices.Clone(failures)
	if i.config.Report != nil {
		i.config.Report(failures)
	}
}
