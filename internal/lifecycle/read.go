package lifecycle

import (
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

func normal(value string) string { return strings.ToLower(strings.TrimSpace(value)) }

// SaysNo reports whether an annotation says no, however people spell that.
func SaysNo(value string) bool {
	return slices.Contains([]string{"false", "no", "off", "0"}, normal(value))
}

// ReadDetach reads a SyncTarget's annotations. Only the two modes begin a detach.
func ReadDetach(annotations map[string]string) Detach {
	switch value := normal(annotations[workload.AnnotationDetach]); {
	case value == "" || SaysNo(value):
		return Attached
	case value == workload.DetachRemove:
		return DetachRemove
	case value == workload.DetachOrphan:
		return DetachOrphan
	}
	return DetachUnknown
}

// Begun reports whether the operator has asked for a detach.
func (d Detach) Begun() bool { return d != DetachUnknown && d != Attached }

// ReadKeep reads the annotations of a source or a copy. Anything but a plain no
// keeps the copy, so that a typing mistake loses no data.
func ReadKeep(annotations map[string]string) Keeping {
	if value, set := annotations[workload.AnnotationKeep]; set && !SaysNo(value) {
		return Kept
	}
	return NotKept
}

// ReadEdit reads a source's annotations.
func ReadEdit(source *kube.Object) Edit {
	switch {
	case source.Flag(workload.AnnotationPaused):
		return Paused
	case source.Flag(workload.AnnotationRecreate):
		return Replaceable
	}
	return Ordinary
}

// LocatorFits reports whether a cluster namespace has the locator that its name was made from.
func LocatorFits(namespace *kube.Object) bool {
	locator, err := workload.ParseLocator(namespace.Annotations[workload.AnnotationLocator])
	return err == nil && locator.DownstreamNamespace() == namespace.Name
}
