package export

import "github.com/syncer/syncer/internal/failure"

// Reasons of a Failure.
const (
	// ReasonWaiting means that a new API is not exported until more targets have imported it.
	ReasonWaiting = "WaitingForTargets"
	// ReasonIncompatible means that the targets disagree, or that a change would lose data.
	ReasonIncompatible = "Incompatible"
	// ReasonInvalidSchema means that kcp does not accept the schema.
	ReasonInvalidSchema = "InvalidSchema"
	// ReasonPublishFailed means that kcp could not be read or written. It is retried.
	ReasonPublishFailed = failure.ReasonPublishFailed
)

// Failure says why an API is not exported as the targets serve it. "apiexports" stands for the whole export.
type Failure = failure.Failure
