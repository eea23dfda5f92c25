package admission

import "github.com/prometheus/procfs"

const (
	// spareCores is how much CPU must have gone unused for the machine to count as idle.
	spareCores = 0.3
	// spareMemoryKiB leaves room for a test with servers of its own.
	spareMemoryKiB = 3 << 20
)

// MachineIdle returns a check for Config.Idle. Without Linux's /proc it always says no.
func MachineIdle() func() bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return func() bool { return false }
	}
	last, _ := proc.Stat() // A failure shows again below.
	return func() bool {
		now, statErr := proc.Stat()
		memory, memoryErr := proc.Meminfo()
		if statErr != nil || memoryErr != nil || memory.MemAvailable == nil {
			return false
		}
		unused := now.CPUTotal.Idle - last.CPUTotal.Idle
		last = now
		return unused >= spareCores*interval.Seconds() && *memory.MemAvailable >= spareMemoryKiB
	}
}
