// Package deploy holds the syncer's manifest, for the plugin and for kustomize alike.
package deploy

import _ "embed"

// Syncer is the manifest that `workload sync` fills in for one target.
//
//go:embed syncer.yaml
var Syncer []byte
