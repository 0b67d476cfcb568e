package cputime

import (
	"syscall"
	"time"
	"unsafe"
)

// Thread is the clock of one thread. Any goroutine may read it.
type Thread int32

// CurrentThread returns the clock of the caller's thread. The caller must have called runtime.LockOSThread.
func CurrentThread() Thread {
	// This is the kernel's ABI for a clock ID, which pthread_getcpuclockid follows too.
	const perThreadScheduler = 6
	return Thread(^int32(syscall.Gettid())<<3 | perThreadScheduler)
}

// Read returns the CPU time that the thread has used.
func (t Thread) Read() time.Duration {
	var used syscall.Timespec
	_, _, _ = syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, uintptr(t), uintptr(unsafe.Pointer(&used)), 0)
	return time.Duration(used.Nano())
}
