package admission

import "github.com/prometheus/procfs"

const (
	// spareCores is how much CPU must have gone unused for the machine to count as idle.
	spareCores = 0.3
	// spareMemory is the share that is left for the tests that run, whose servers are still growing.
	spareMemory = 0.25
)

// MachineIdle returns a check for Config.Idle. Without Linux's /proc it always says no.
func MachineIdle() func() bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return func() bool { return false }
	}
	last, _ := proc.Stat() // A failure shows again below.
	return func() bool {
		now, err := proc.Stat()
		if err != nil {
			return false
		}
		unused := now.CPUTotal.Idle - last.CPUTotal.Idle
		last = now
		return unused >= spareCores*interval.Seconds()
	}
}

// MachineCrowded is a check for Config.Crowded. Without Linux's /proc it always says no.
func MachineCrowded() bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	memory, err := proc.Meminfo()
	return err == nil && memory.MemAvailable != nil && float64(*memory.MemAvailable) < spareMemory*float64(*memory.MemTotal)
}
