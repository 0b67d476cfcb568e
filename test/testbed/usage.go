package testbed

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what a process has cost since its start.
type Usage struct {
	CPU time.Duration
	// PeakBytes is its largest resident size.
	PeakBytes int64
}

// Usage reads a running process's entry in /proc, and so needs Linux. It does not use wait(2),
// whose peak resident size may be the parent's from before the exec.
func (p *Process) Usage() (Usage, error) {
	if p.Exited() {
		return Usage{}, fmt.Errorf("%s has exited:\n%s", p.Name, p.Tail())
	}
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	// Shardkeeper test-compiles policies in child processes, whose CPU time is added once they have exited.
	stat.UTime += uint(stat.CUTime)
	stat.STime += uint(stat.CSTime)
	return Usage{CPU: time.Duration(stat.CPUTime() * float64(time.Second)), PeakBytes: int64(status.VmHWM)}, err
}
