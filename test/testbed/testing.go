package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

// SkipIfShort skips a test that starts servers or builds the binary, under -short.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs real servers or the built binary, and -short was given")
	}
}

// For returns a Sandbox that is closed when the test ends. Under -short it skips the test.
func For(t testing.TB) *Sandbox {
	t.Helper()
	SkipIfShort(t)
	sandbox := NewForTests(t.TempDir())
	t.Cleanup(sandbox.Close)
	return sandbox
}

// NewForTests is New with etcd and the API server set to use little CPU, since many run side by side.
func NewForTests(dir string) *Sandbox {
	return &Sandbox{Dir: dir, ServerEnv: []string{"GOMAXPROCS=1", "GOGC=300"}}
}

// SharedPath returns a path in ../shared, the folder of reference material beside the checkout.
// Without that folder it skips the test, or fails it if CI is set.
func SharedPath(t testing.TB, elements ...string) string {
	t.Helper()
	folder := filepath.Join(Root(), "..", "shared")
	if _, err := os.Stat(filepath.Join(folder, "refcluster")); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI needs the reference material in ../shared: %v", err)
		}
		t.Skip("it reads the reference material in ../shared, which is absent")
	}
	return filepath.Join(append([]string{folder}, elements...)...)
}

// Eventually fails the test unless try succeeds within WaitTimeout.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	if err := Until(t.Context(), try); err != nil {
		t.Fatal(err)
	}
}
