//go:build !unix

package filelock

import "os"

// Try takes no lock. Windows itself refuses to remove or replace a file that is open.
func Try(*os.File) bool { return true }
