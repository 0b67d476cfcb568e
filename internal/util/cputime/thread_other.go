//go:build !linux

package cputime

import "time"

// Thread is the clock of one thread on Linux. Here it is the process's, which is an upper bound.
type Thread struct{}

// CurrentThread returns the clock of the caller's thread. The caller must have called runtime.LockOSThread.
func CurrentThread() Thread { return Thread{} }

// Read returns the CPU time that the process has used.
func (Thread) Read() time.Duration { return Process() }
