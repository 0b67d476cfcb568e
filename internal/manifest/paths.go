package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// StdinName is the origin of documents from standard input.
const StdinName = "(standard input)"

// ReadPaths reads files, folders and standard input.
func ReadPaths(paths []string, stdin io.Reader) Content {
	files, errs := Find(paths)
	content := Content{Errors: errs}
	for _, file := range files {
		if file == Stdin {
			content.Append(Read(StdinName, stdin))
		} else {
			content.Append(ReadFile(file))
		}
	}
	return content
}

// ReadFile reads one file, whatever its extension.
func ReadFile(path string) Content {
	file, err := os.Open(path)
	if err != nil {
		return Content{Errors: []*Error{pathError(path, err)}}
	}
	defer file.Close()
	return Read(path, file)
}

// maxSmallBytes bounds a file of settings, or one that holds a secret or certificates.
const maxSmallBytes = 1 << 20

// ReadSmallFile returns a file's text in UTF-8.
func ReadSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(NewTextReader(file), maxSmallBytes+1))
	if len(text) > maxSmallBytes {
		err = fmt.Errorf("%s is larger than the limit of %d MiB", path, maxSmallBytes>>20)
	}
	return text, err
}

// Find returns the files that the paths name, each once. Folders are
// searched to any depth for YAML and JSON files, through symbolic links. Names
// that start with a dot are skipped there: they belong to version control,
// editors and the kubelet's volume mounts.
func Find(paths []string) ([]string, []*Error) {
	f := find(paths)
	return f.files, f.errs
}

// FindRego returns the Rego files in the folders among the paths, which Find skips.
func FindRego(paths []string) []string { return find(paths).rego }

func find(paths []string) *finder {
	f := &finder{seen: map[string]bool{}}
	for _, path := range paths {
		if path != Stdin {
			f.visit(path, true)
		} else if !slices.Contains(f.files, Stdin) {
			f.files = append(f.files, Stdin)
		}
	}
	return f
}

// HasExtension reports whether a file's name marks it as YAML or JSON.
func HasExtension(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(path)))
}

type finder struct {
	files, rego []string
	errs        []*Error
	seen        map[string]bool
}

func (f *finder) visit(path string, named bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		if named || HasExtension(path) || !errors.Is(err, fs.ErrNotExist) {
			f.errs = append(f.errs, pathError(path, err))
		}
	case info.IsDir():
		if f.firstVisit(path) {
			f.walk(path)
		}
	case named || (HasExtension(path) && info.Mode().IsRegular()):
		if f.firstVisit(path) {
			f.files = append(f.files, path)
		}
	case strings.EqualFold(filepath.Ext(path), ".rego") && info.Mode().IsRegular() && f.firstVisit(path):
		f.rego = append(f.rego, path)
	}
}

func (f *finder) walk(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		f.errs = append(f.errs, pathError(folder, err))
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			f.visit(filepath.Join(folder, entry.Name()), false)
		}
	}
}

func (f *finder) firstVisit(path string) bool {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	seen := f.seen[path]
	f.seen[path] = true
	return !seen
}

func pathError(path string, err error) *Error {
	var withPath *fs.PathError
	if errors.As(err, &withPath) {
		err = withPath.Err
	}
	return &Error{Path: path, Err: err}
}
