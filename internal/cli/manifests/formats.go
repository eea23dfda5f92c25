// Package manifests writes a syncer's installation: a manifest, Helm values or a kustomize component.
package manifests

import (
	"maps"
	"slices"
)

// The formats.
const (
	FormatManifest  = "manifest"
	FormatHelm      = "helm"
	FormatKustomize = "kustomize"
)

var renderers = map[string]func(Config) ([]byte, error){
	FormatManifest: renderManifest, FormatHelm: renderHelmValues, FormatKustomize: renderComponent,
}

// Formats lists the formats.
func Formats() []string { return slices.Sorted(maps.Keys(renderers)) }

// Render returns a target's installation in one of the Formats.
func Render(format string, config Config) ([]byte, error) { return renderers[format](config) }
