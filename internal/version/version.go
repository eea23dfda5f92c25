// Package version says which build this is.
package version

import "runtime/debug"

// stamp is set through the linker by make and GoReleaser, because the toolchain
// records no version with -buildvcs=false, nor in a linked Git worktree.
var stamp string

// String returns what Git called the checkout, or else the module version that the Go
// toolchain recorded: a tag, a pseudo-version of a commit, or "(devel)" where it knew neither.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
