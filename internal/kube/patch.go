package kube

import (
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Pinned returns a merge patch that reaches the object with that UID, and no namesake.
func Pinned(patch Map, uid types.UID) Map { return withMetadata(patch, Map{"uid": string(uid)}) }

// IfUnchanged returns a merge patch that fails with a conflict if the object has changed since it was read.
func IfUnchanged(patch Map, object *Object) Map {
	return withMetadata(patch, Map{"resourceVersion": object.ResourceVersion})
}

func withMetadata(patch, metadata Map) Map {
	if given, ok := patch["metadata"].(Map); ok {
		maps.Copy(metadata, given)
	}
	extended := maps.Clone(patch)
	extended["metadata"] = metadata
	return extended
}

// SetAnnotation returns the step of a JSON patch that sets one, on an object that has some.
func SetAnnotation(key, value string) Step {
	return Step{Op: "add", Path: "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1"), Value: value}
}
