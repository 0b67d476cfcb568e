package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

const (
	// pollInterval is the least time between reads of the files. Polling sees what file notifications miss: swapped
	// symbolic links, network mounts and replaced folders.
	pollInterval = 250 * time.Millisecond
	// maxDebounce is how long policies that keep changing wait before they are loaded anyway.
	maxDebounce = 2 * time.Second
)

// Files is a Source that polls files and folders.
type Files struct {
	paths   []string
	stdin   []byte
	options policy.Options
	seed    maphash.Seed

	polledAt time.Time
	// checksum covers the bytes from which latest was parsed.
	checksum uint64
	latest   parsed
	// changingSince is when the policies began to differ from poll to poll, or zero.
	changingSince time.Time
	// stable is the last result that two polls in a row agreed on.
	stable parsed
	// current is what Snapshot returns.
	current *Snapshot
	// hadPolicies holds the files that had a policy when they last had any content.
	hadPolicies map[string]bool
}

// parsed is the result of one poll. Its digest ignores comments, formatting and modification times.
type parsed struct {
	*Snapshot
	digest object.Digest
}

// NewFiles checks the paths, and reads standard input if it is among them.
func NewFiles(paths []string, stdin io.Reader, options policy.Options) (*Files, error) {
	// A mistyped path is an error at start-up. A path that vanishes later is a gap.
	if errs := manifest.Find(paths).Errors; len(errs) > 0 {
		return nil, errs[0]
	}
	f := &Files{paths: paths, options: options, seed: maphash.MakeSeed(), hadPolicies: map[string]bool{}}
	if !slices.Contains(paths, manifest.Stdin) {
		return f, nil
	}
	var err error
	f.stdin, err = io.ReadAll(stdin)
	return f, err
}

// Snapshot implements Source. It accepts a change once two polls agree on it, so that a half-written file does not pass
// for one with fewer policies. Until then it returns nil, for at most maxDebounce.
func (f *Files) Snapshot(context.Context, object.Catalog) *Snapshot {
	if time.Since(f.polledAt) < pollInterval {
		return f.current
	}
	previous := f.latest
	f.poll()
	if f.latest.digest != f.stable.digest && (previous.Snapshot == nil || f.latest.digest == previous.digest) {
		f.stable = f.latest
	}
	switch {
	case f.latest.digest == f.stable.digest:
		f.current = f.stable.Snapshot
		f.changingSince = time.Time{}
	case f.changingSince.IsZero():
		f.current = nil
		f.changingSince = time.Now()
	case time.Since(f.changingSince) > maxDebounce:
		f.current = f.unstable(f.latest.Snapshot)
	}
	return f.current
}

// unstable marks a result that may include a half-written file, so that it adds and changes policies but removes none.
func (f *Files) unstable(read *Snapshot) *Snapshot {
	gap := finding.Gap(finding.PoliciesUnavailable, finding.File(f.paths...),
		"the policies keep changing, so the latest edit may not be loaded, and none is removed")
	return &Snapshot{Documents: read.Documents, Problems: append(slices.Clip(read.Problems), gap), partial: true}
}

// poll parses the files again if their bytes have changed.
func (f *Files) poll() {
	defer func() { f.polledAt = time.Now() }()
	checksum := f.checksumFiles()
	if f.latest.Snapshot != nil && checksum == f.checksum {
		return
	}
	content := manifest.ReadPaths(f.paths, bytes.NewReader(f.stdin))
	f.reportTruncated(&content)
	snapshot := fromContent(content, f.paths, f.options, finding.SeverityNote)
	encoded, _ := json.Marshal(snapshot)
	f.latest = parsed{Snapshot: snapshot, digest: object.Sum(encoded)}
	f.checksum = checksum
	if f.checksumFiles() != checksum {
		// The files changed while they were parsed, so the next poll must parse them again.
		f.checksum = 0
	}
}

// reportTruncated adds an error for each policy file that is now empty, because it is probably being rewritten.
func (f *Files) reportTruncated(content *manifest.Content) {
	for path := range f.hadPolicies {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			cause := errors.New("the file is empty now; to remove its policies, delete it or leave a comment in it")
			content.Errors = append(content.Errors, &manifest.Error{Path: path, Err: cause})
		} else {
			delete(f.hadPolicies, path)
		}
	}
	slices.SortStableFunc(content.Errors, func(a, b *manifest.Error) int { return strings.Compare(a.Path, b.Path) })
	isParameter := policy.ParameterFilter(content.Documents)
	for _, document := range content.Documents {
		if policy.IsPolicy(document) || isParameter(document) {
			f.hadPolicies[document.Origin] = true
		}
	}
}

// checksumFiles reads every byte, because a file's size and time can stay the same through a change, as after cp -p.
func (f *Files) checksumFiles() uint64 {
	var hash maphash.Hash
	hash.SetSeed(f.seed)
	found := manifest.Find(f.paths)
	fmt.Fprint(&hash, found.Errors)
	for _, path := range append(found.Manifests, found.Rego...) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			fmt.Fprintln(&hash, path, copyFile(&hash, path))
		}
	}
	return hash.Sum64()
}

func copyFile(to io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

// Close does nothing.
func (f *Files) Close() {}
