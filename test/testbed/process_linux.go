package testbed

import "syscall"

// childAttributes makes a child die with a parent that had no chance to clean up.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
