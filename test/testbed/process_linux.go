package testbed

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// awaitStop returns once a SIGSTOP has reached every thread of a child. Until then, that could still answer a request.
func awaitStop(pid int, signal os.Signal) {
	for again := signal == syscall.SIGSTOP; again; {
		again = errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR)
	}
}

// childAttributes makes a child die with a parent that had no chance to clean up.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
