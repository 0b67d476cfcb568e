//go:build !unix

package export

import "os"

// tryLock takes no lock. Windows itself refuses to remove a file that is open.
func tryLock(*os.File) bool { return true }
