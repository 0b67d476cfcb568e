package testbed

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ModuleFile reads a file of a Go module that tools/TOOL/go.mod requires. It downloads the module if necessary.
func ModuleFile(t testing.TB, tool, module, name string) []byte {
	t.Helper()
	download := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", module)
	download.Dir = filepath.Join(Root(), "tools", tool)
	output, err := download.Output()
	var found struct{ Dir string }
	if err == nil {
		err = json.Unmarshal(output, &found)
	}
	if err != nil {
		t.Fatalf("go mod download %s: %v\n%s", module, err, output)
	}
	content, err := os.ReadFile(filepath.Join(found.Dir, filepath.FromSlash(name)))
	if err != nil {
		t.Fatal(err)
	}
	return content
}
