//go:build unix

package cputime

import (
	"syscall"
	"time"
)

// Process returns the CPU time that this process has used, summed over cores.
func Process() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
