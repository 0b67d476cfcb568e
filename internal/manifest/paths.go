package manifest

import (
	"bytes"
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
func ReadPaths(paths []string, stdin io.Reader) Content { return Find(paths).read(stdin) }

// ReadApplied is ReadPaths with the dot files in folders, which kubectl applies too. Those that hold no object belong to other tools.
func ReadApplied(paths []string, stdin io.Reader) Content {
	found := Find(paths)
	content := found.read(stdin)
	for _, file := range found.dotFiles {
		if hidden := ReadFile(file); len(hidden.Documents) > 0 || (len(hidden.Errors) > 0 && mayHoldObject(file)) {
			content.Append(hidden)
		}
	}
	return content
}

// mayHoldObject is for a file that we cannot parse. kubectl is more lenient, as with a repeated key.
func mayHoldObject(path string) bool {
	text, err := ReadSmallFile(path)
	return err != nil || bytes.Contains(text, []byte("apiVersion"))
}

func (found Found) read(stdin io.Reader) Content {
	content := Content{Errors: found.Errors}
	for _, file := range found.Manifests {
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

// Found is the result of a search.
type Found struct {
	// Manifests holds the named files, and the YAML and JSON files in folders.
	Manifests []string
	// Rego holds the Rego files in folders.
	Rego   []string
	Errors []*Error

	// dotFiles holds the YAML and JSON files in folders whose names start with a dot.
	dotFiles []string
}

// Find returns the files that the paths name, each once. Folders are searched to any depth, through symbolic links.
// Names that start with a dot are skipped there: they belong to version control, editors and the kubelet's volume mounts.
func Find(paths []string) Found {
	f := &finder{seen: map[string]bool{}}
	for _, path := range paths {
		if path != Stdin {
			f.visit(path, true)
		} else if !slices.Contains(f.Manifests, Stdin) {
			f.Manifests = append(f.Manifests, Stdin)
		}
	}
	// These come last, so that one which is also named, or linked to, stays among the Manifests.
	f.dotFiles = slices.DeleteFunc(f.dotFiles, func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !info.Mode().IsRegular() || !f.firstVisit(path)
	})
	return f.Found
}

// HasExtension reports whether a file's name marks it as YAML or JSON.
func HasExtension(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(path)))
}

type finder struct {
	Found
	seen map[string]bool
}

func (f *finder) visit(path string, named bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		if named || HasExtension(path) || !errors.Is(err, fs.ErrNotExist) {
			f.Errors = append(f.Errors, pathError(path, err))
		}
	case info.IsDir():
		if f.firstVisit(path) {
			f.walk(path)
		}
	case named || (HasExtension(path) && info.Mode().IsRegular()):
		if f.firstVisit(path) {
			f.Manifests = append(f.Manifests, path)
		}
	case strings.EqualFold(filepath.Ext(path), ".rego") && info.Mode().IsRegular() && f.firstVisit(path):
		f.Rego = append(f.Rego, path)
	}
}

func (f *finder) walk(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		f.Errors = append(f.Errors, pathError(folder, err))
	}
	for _, entry := range entries {
		if path := filepath.Join(folder, entry.Name()); !strings.HasPrefix(entry.Name(), ".") {
			f.visit(path, false)
		} else if HasExtension(path) {
			f.dotFiles = append(f.dotFiles, path)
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
