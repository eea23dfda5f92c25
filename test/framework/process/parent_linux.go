package process

import "syscall"

// dieWithParent has the kernel kill the child however we end. Its own process
// group keeps Ctrl-C from it, so that we decide the order of shutdown.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
