//go:build !linux

package testbed

import (
	"os"
	"syscall"
)

func awaitStop(int, os.Signal) {}

func childAttributes() *syscall.SysProcAttr { return nil }
