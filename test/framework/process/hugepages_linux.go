package process

import (
	"errors"
	"time"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	hugePage     = 2 << 20
	collapseEach = 3 * time.Second
)

// UseHugePages has the kernel back this one program's heap with huge pages, until the program ends. That saves an
// API server in a virtual machine a good part of its CPU. It does nothing without Linux 6.1 and CAP_SYS_NICE.
func (p *Process) UseHugePages() {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return
	}
	// Unlike an ID, this never comes to mean another program.
	handle, err := unix.PidfdOpen(p.PID(), 0)
	if err != nil {
		return
	}
	defer unix.Close(handle)
	for ticks := time.Tick(collapseEach); collapseHeap(proc, handle) == nil; {
		select {
		case <-ticks:
		case <-p.done:
			return
		}
	}
}

func collapseHeap(proc procfs.Proc, handle int) error {
	regions, err := proc.ProcMaps()
	for _, region := range regions {
		if region.Inode != 0 || !region.Perms.Write {
			continue
		}
		// Each page has a call of its own, since the kernel gives up at one that is not in use.
		for start := (region.StartAddr + hugePage - 1) &^ (hugePage - 1); start+hugePage <= region.EndAddr; start += hugePage {
			page := unix.RemoteIovec{Base: start, Len: hugePage}
			_, _, code := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(handle), uintptr(unsafe.Pointer(&page)), 1, unix.MADV_COLLAPSE, 0, 0)
			if errors.Is(code, unix.EPERM) || errors.Is(code, unix.ENOSYS) {
				return code
			}
		}
	}
	return err
}
