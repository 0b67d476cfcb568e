package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/finding"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// filePoll is the least time between looks at the files. Polling sees what
// notifications miss: swapped symbolic links, network mounts, replaced folders.
const filePoll = 250 * time.Millisecond

// ReadProblems names what could not be read at the paths.
func ReadProblems(content manifest.Content, paths []string) []finding.Problem {
	problems := make([]finding.Problem, len(content.Errors))
	for i, err := range content.Errors {
		if problems[i] = finding.Gap(err.Place(), "%v", err.Err); isBystander(err, paths) {
			problems[i] = finding.Note(err.Place(), "passed over: %v", err.Err)
		}
	}
	return problems
}

// isBystander is true of something like a values.yaml that lies in a named folder.
func isBystander(err *manifest.Error, paths []string) bool {
	return errors.Is(err, manifest.ErrForeign) && !slices.Contains(paths, err.Path) && err.Path != manifest.StdinName
}

// FromContent picks the policy objects from what was read. Other documents may
// stand beside policies, as a kustomization or a test suite does.
func FromContent(content manifest.Content, paths []string) *Snapshot {
	return fromContent(content, paths, finding.SeverityGap)
}

// fromContent takes the severity of there being no constraint. One audit without any is
// a mistake, while a pool may be waiting for its first.
func fromContent(content manifest.Content, paths []string, unconstrained finding.Severity) *Snapshot {
	snapshot := &Snapshot{Problems: ReadProblems(content, paths)}
	for _, document := range content.Documents {
		if policy.IsPolicy(document) {
			snapshot.Documents = append(snapshot.Documents, policy.Essence(document))
		}
	}
	for _, document := range policy.Misspelt(content.Documents) {
		snapshot.unread = append(snapshot.unread, document.Origin)
		snapshot.Problems = append(snapshot.Problems, finding.Gap(document.Place(),
			"%s of %s is no policy kind; is one of them misspelt?", document.Object.GetKind(), document.Object.GetAPIVersion()))
	}
	for _, err := range content.Errors {
		if !isBystander(err, paths) {
			snapshot.unread = append(snapshot.unread, err.Path, filepath.Clean(err.Path))
		}
	}
	if !snapshot.hasConstraint() && len(snapshot.unread) == 0 {
		snapshot.Problems = append(snapshot.Problems, finding.Problem{
			Severity: unconstrained, Subject: strings.Join(paths, ", "), Message: "there is no constraint here, so nothing is audited",
		})
	}
	return snapshot
}

// Files follows files and folders.
type Files struct {
	paths []string
	stdin []byte

	polled time.Time
	// seen and loaded are signatures of the files, at the last poll and for snapshot.
	seen, loaded string
	snapshot     *Snapshot
	// filled holds the files that have held a policy.
	filled map[string]bool
}

// NewFiles checks the paths, and reads standard input if it is among them.
func NewFiles(paths []string, stdin io.Reader) (*Files, error) {
	// A mistyped path is an error now. One that vanishes later is a gap.
	if _, errs := manifest.Find(paths); len(errs) > 0 {
		return nil, errs[0]
	}
	f := &Files{paths: paths, filled: map[string]bool{}}
	if !slices.Contains(paths, manifest.Stdin) {
		return f, nil
	}
	var err error
	f.stdin, err = io.ReadAll(stdin)
	return f, err
}

// Look takes a change only once two polls agree on it, so that a file that is
// being saved does not pass for one with fewer policies.
func (f *Files) Look(context.Context, object.Catalog) *Snapshot {
	if time.Since(f.polled) < filePoll {
		return f.snapshot
	}
	signature := f.signature()
	if f.snapshot == nil || (signature == f.seen && signature != f.loaded) {
		content := manifest.ReadPaths(f.paths, bytes.NewReader(f.stdin))
		if f.snapshot == nil || f.signature() == signature {
			f.keepTruncated(&content)
			f.snapshot, f.loaded = fromContent(content, f.paths, finding.SeverityNote), signature
		}
	}
	f.seen, f.polled = signature, time.Now()
	return f.snapshot
}

// keepTruncated takes a file that has lost all its bytes for one that is being written.
func (f *Files) keepTruncated(content *manifest.Content) {
	for path := range f.filled {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			content.Errors = append(content.Errors, &manifest.Error{Path: path, Err: errors.New("the file is empty now; to remove its policies, delete it or leave a comment in it")})
		} else {
			delete(f.filled, path)
		}
	}
	for _, document := range content.Documents {
		if policy.IsPolicy(document) {
			f.filled[document.Origin] = true
		}
	}
}

// signature includes where a link leads, since its new target may have the same size and time.
func (f *Files) signature() string {
	files, errs := manifest.Find(f.paths)
	var signature strings.Builder
	fmt.Fprint(&signature, errs)
	for _, path := range files {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			target, _ := filepath.EvalSymlinks(path)
			fmt.Fprintln(&signature, path, target, info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
	}
	return signature.String()
}

// Close does nothing.
func (f *Files) Close() {}
