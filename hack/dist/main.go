// Command dist builds a release: an archive for each platform, the chart, and their checksums.
// It runs at the top of the checkout.
package main

import (
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const checksumFile = "checksums.txt"

// release builds one version into the folder out.
type release struct {
	version, out, scratch string
	// quick builds without -trimpath and CGO_ENABLED=0, so that tests can use the existing build cache.
	quick bool
	// made holds the names of the files that have been written to out.
	made []string
}

func main() {
	var r release
	flag.StringVar(&r.version, "version", "", "the version, such as 1.2.3")
	flag.StringVar(&r.out, "out", "dist", "the folder to write into")
	flag.Parse()
	if err := r.build(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func (r *release) build(platforms []string) (err error) {
	// Helm requires a semantic version, and an image tag cannot contain a +.
	if !regexp.MustCompile(`^\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?$`).MatchString(r.version) {
		return fmt.Errorf("the version is %q, but must look like 1.2.3 or 1.2.3-rc.1", r.version)
	}
	if r.scratch, err = os.MkdirTemp("", "shardkeeper-dist"); err != nil {
		return err
	}
	defer os.RemoveAll(r.scratch)
	if err := os.MkdirAll(r.out, 0o755); err != nil {
		return err
	}
	common, err := r.commonFiles()
	if err != nil {
		return err
	}
	for _, platform := range platforms {
		if err := r.addArchive(platform, common); err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
	}
	err = run(nil, ".tools/bin/helm", "package", "charts/shardkeeper",
		"--version", r.version, "--app-version", r.version, "--destination", r.out)
	if err != nil {
		return err
	}
	r.made = append(r.made, "shardkeeper-"+r.version+".tgz")
	return r.writeChecksums()
}

// compile builds with the same flags as the Dockerfile, once for each platform.
func (r *release) compile(goos, goarch string) (string, error) {
	path := filepath.Join(r.scratch, goos+"-"+goarch)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	fmt.Printf("Building for %s/%s\n", goos, goarch)
	env := []string{"GOOS=" + goos, "GOARCH=" + goarch}
	if !r.quick {
		env = append(env, "CGO_ENABLED=0")
	}
	ldflags := "-s -w -X main.release=" + r.version
	return path, run(env, "go", "build", fmt.Sprintf("-trimpath=%t", !r.quick), "-ldflags", ldflags, "-o", path, "./cmd/shardkeeper")
}

// commonFiles returns what every archive holds.
func (r *release) commonFiles() ([]file, error) {
	files, err := readFiles("LICENSE", "README.md", "CHANGELOG.md", "configs", "docs", "examples")
	if err != nil {
		return nil, err
	}
	program, err := r.compile(runtime.GOOS, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	for _, shell := range []struct{ name, file string }{
		{"bash", "shardkeeper.bash"}, {"fish", "shardkeeper.fish"}, {"powershell", "shardkeeper.ps1"}, {"zsh", "_shardkeeper"},
	} {
		script, err := exec.Command(program, "completion", shell.name).Output()
		if err != nil {
			return nil, fmt.Errorf("completion for %s: %w", shell.name, err)
		}
		files = append(files, file{name: "completions/" + shell.file, content: script, mode: 0o644})
	}
	return files, nil
}

func (r *release) addArchive(platform string, common []file) error {
	goos, goarch, found := strings.Cut(platform, "/")
	if !found {
		return errors.New("a platform must look like linux/amd64")
	}
	path, err := r.compile(goos, goarch)
	if err != nil {
		return err
	}
	program := file{name: "shardkeeper", mode: 0o755}
	if program.content, err = os.ReadFile(path); err != nil {
		return err
	}
	folder := strings.Join([]string{"shardkeeper", r.version, goos, goarch}, "_")
	extension := ".tar.gz"
	pack := packTar
	// Under these names, kubectl finds the program as a plugin, and asks it to complete arguments.
	links := []file{
		{name: "kubectl-shardkeeper", target: program.name, mode: 0o777},
		{name: "kubectl_complete-shardkeeper", target: program.name, mode: 0o777},
	}
	if goos == "windows" {
		program.name = "shardkeeper.exe"
		extension = ".zip"
		pack = packZip
		links = nil
	}
	archive, err := pack(folder, slices.Concat([]file{program}, links, common))
	if err != nil {
		return err
	}
	r.made = append(r.made, folder+extension)
	return os.WriteFile(filepath.Join(r.out, folder+extension), archive, 0o644)
}

// writeChecksums uses the format that sha256sum --check reads.
func (r *release) writeChecksums() error {
	var lines []byte
	for _, name := range r.made {
		content, err := os.ReadFile(filepath.Join(r.out, name))
		if err != nil {
			return err
		}
		lines = fmt.Appendf(lines, "%x  %s\n", sha256.Sum256(content), name)
	}
	return os.WriteFile(filepath.Join(r.out, checksumFile), lines, 0o644)
}

func run(env []string, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return nil
}
