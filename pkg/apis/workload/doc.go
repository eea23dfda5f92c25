// Package workload holds everything that the syncer stores in an API server:
// the SyncTarget type, label and annotation keys, condition types, and the
// hashed names. Their values are a storage format. Those shared with kcp
// v0.11 must match it byte for byte, and none may ever change.
package workload
