package process

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a running program has cost so far.
type Usage struct {
	CPU time.Duration
	// PeakMemory is the most that was resident at once, in bytes.
	PeakMemory uint64
}

// Usage asks the kernel, so it works on Linux only.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	return Usage{CPU: time.Duration(stat.CPUTime() * float64(time.Second)), PeakMemory: status.VmHWM}, err
}
