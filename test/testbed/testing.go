package testbed

import (
	"os"
	"path/filepath"
	"testing"
)

// For returns a Bed that is closed when a test ends. Under -short it skips the test.
func For(t testing.TB) *Sandbox {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs real servers, and -short was given")
	}
	sandbox := New(t.TempDir())
	t.Cleanup(sandbox.Close)
	return sandbox
}

// SharedPath returns a path in the folder of reference material beside the checkout.
// Where that is absent it skips the test, except under CI.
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

// Eventually fails the test unless try succeeds within Patience.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	if err := Until(t.Context(), try); err != nil {
		t.Fatal(err)
	}
}
