//go:build !linux

package process

// UseHugePages does nothing: only Linux can do that for another program.
func (*Process) UseHugePages() {}
