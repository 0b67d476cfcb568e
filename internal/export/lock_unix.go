//go:build unix

package export

import (
	"errors"
	"os"
	"syscall"
)

// tryLock takes the lock that Gatekeeper and its consumers take, until the file is closed. It reports false if another holds it.
func tryLock(file *os.File) bool {
	return !errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
