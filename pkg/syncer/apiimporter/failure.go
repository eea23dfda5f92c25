package apiimporter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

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

// report logs failures when they start, a line for each reason, and when they
// have all ended. Messages are not compared: they can differ between retries.
func (i *Importer) report(ctx context.Context, failures []Failure) {
	fresh := map[string][]Failure{}
	for _, f := range failures {
		if !slices.ContainsFunc(i.logged, func(old Failure) bool { return old.Resource == f.Resource && old.Reason == f.Reason }) {
			fresh[f.Reason] = append(fresh[f.Reason], f)
		}
	}
	for reason, group := range fresh {
		var resources, messages []string
		for _, f := range group {
			resources, messages = append(resources, f.Resource), append(messages, f.Message)
		}
		cause := errors.New(strings.Join(slices.Compact(messages), "; "))
		klog.FromContext(ctx).Error(cause, "Cannot import APIs", "resources", resources, "reason", reason)
	}
	if len(i.logged) > 0 && len(failures) == 0 {
		klog.FromContext(ctx).Info("All APIs are imported")
	}
	i.logged = slices.Clone(failures)
	if i.config.Report != nil {
		i.config.Report(failures)
	}
}
