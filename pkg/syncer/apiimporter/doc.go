// Package apiimporter publishes the APIs of a physical cluster to kcp, as one
// APIResourceImport for each requested resource and version.
//
// A pass resolves each requested name through discovery, builds the schema
// from the CRD or from OpenAPI v3 if its source changed, validates it, and
// writes the import if it differs. A resource that fails is reported and
// retried; its import stays as it is and the others go on.
package apiimporter
