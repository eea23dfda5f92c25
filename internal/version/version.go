// Package version says which build this is.
package version

import "runtime/debug"

// String returns the module version that the Go toolchain recorded: a tag, a
// pseudo-version of a commit, or "(devel)" where it knew neither.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
