// Package export turns the APIResourceImports of a location workspace into
// APIResourceSchemas, and lists them in its APIExport. kcp v0.11 does this
// itself; on current kcp the syncer that holds the lease does.
//
// What is exported only ever grows. An API, a version or a field is added once
// every active target has it, and is never taken away, because kcp would hide
// the tenants' stored data. The decisions (plan.go, intersect.go, evolve.go)
// are pure functions of the imports and the schema last published.
package export
