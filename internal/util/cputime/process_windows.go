package cputime

import (
	"syscall"
	"time"
)

// Process returns the CPU time that this process has used, summed over cores.
func Process() time.Duration {
	var created, exited, kernel, user syscall.Filetime
	self, _ := syscall.GetCurrentProcess()
	_ = syscall.GetProcessTimes(self, &created, &exited, &kernel, &user)
	// Filetime.Nanoseconds is for dates, and would subtract an epoch.
	span := func(t syscall.Filetime) time.Duration {
		return (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime)) * 100 * time.Nanosecond
	}
	return span(kernel) + span(user)
}
