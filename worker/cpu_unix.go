//go:build unix

package worker

import (
	"syscall"
	"time"
)

// cpuTime is what the process has used, summed over cores.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
