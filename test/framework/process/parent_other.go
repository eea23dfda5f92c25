//go:build !linux

package process

import "syscall"

// dieWithParent leaves the child in our process group, so that at least Ctrl-C
// reaches it: only Linux can tie its life to ours.
func dieWithParent() *syscall.SysProcAttr { return nil }
