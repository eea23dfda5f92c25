package remote

import (
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IgnoreNotFound returns nil for a 404.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreAlreadyExists returns nil for the error of creating what exists.
func IgnoreAlreadyExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// IsRouteMissing tells the 404 of an API from that of an object.
func IsRouteMissing(err error) bool {
	return IgnoreNotFound(err) == nil && strings.Contains(err.Error(), "could not find the requested resource")
}
