package apiimporter

import "github.com/syncer/syncer/internal/failure"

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
	ReasonPublishFailed = failure.ReasonPublishFailed
	// ReasonAmbiguous means that the name fits resources of several groups.
	ReasonAmbiguous = "Ambiguous"
)

// Failure says why one resource has no current import. A name that did not resolve
// stands as it was typed, and "apiresourceimports" for all when kcp is out of reach.
type Failure = failure.Failure
