// Package gator finds and runs test suites in the format of Gatekeeper's gator, and gives the same results as gator verify.
//
// Each case starts from fresh state, and a file that cannot be used fails the
// tests that need it. Printing is left to callers.
package gator

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	sigsjson "sigs.k8s.io/json"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

const suiteGroup = "test.gatekeeper.sh"

// Suite is one Suite object.
type Suite struct {
	Path string
	// Ignored names the unknown fields, which may be typos.
	Ignored []error

	spec suiteSpec
}

type suiteSpec struct {
	APIVersion string          `json:"apiVersion"`
	Kind       string          `json:"kind"`
	Metadata   json.RawMessage `json:"metadata"`
	Tests      []testSpec      `json:"tests"`
	Skip       bool            `json:"skip"`
}

type testSpec struct {
	Name       scalar     `json:"name"`
	Template   string     `json:"template"`
	Constraint string     `json:"constraint"`
	Expansion  string     `json:"expansion"`
	Cases      []caseSpec `json:"cases"`
	Skip       bool       `json:"skip"`
	Invalid    bool       `json:"invalid"`
}

type caseSpec struct {
	Name       scalar      `json:"name"`
	Object     string      `json:"object"`
	Inventory  []string    `json:"inventory"`
	Assertions []assertion `json:"assertions"`
	Skip       bool        `json:"skip"`
}

// scalar is text that YAML may have read as a number or a boolean.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*string)(s))
	}
	if string(data) != "null" {
		*s = scalar(data)
	}
	return nil
}

// Find returns the suites in files and folders. A folder's subfolders are searched
// only when its path ends in "/...".
func Find(paths []string) ([]Suite, error) {
	var suites []Suite
	var errs []error
	for _, path := range paths {
		root, recursive := strings.CutSuffix(path, "...")
		root = filepath.Clean(root)
		files := manifest.Find([]string{root})
		for _, err := range files.Errors {
			errs = append(errs, err)
		}
		found := 0
		for _, file := range files.Manifests {
			if !recursive && file != root && filepath.Dir(file) != root {
				continue
			}
			inFile, err := read(file, file == root)
			found += len(inFile)
			errs = append(errs, err)
			if !slices.ContainsFunc(suites, func(s Suite) bool { return s.Path == file }) {
				suites = append(suites, inFile...)
			}
		}
		if found == 0 && errors.Join(errs...) == nil {
			errs = append(errs, fmt.Errorf("%s: there is no Suite here; DIR/... searches subfolders too", path))
		}
	}
	return suites, errors.Join(errs...)
}

// read returns the suites in a file. Unless the user named the file, it skips one without a Suite even if it is invalid:
// a test may need it to be.
func read(path string, named bool) ([]Suite, error) {
	if !named && !mentionsSuite(path) {
		return nil, nil
	}
	content := manifest.ReadFile(path)
	errs := []error{content.Err()}
	var suites []Suite
	for _, document := range content.Documents {
		if kind := document.Object.GroupVersionKind(); kind.Group != suiteGroup || kind.Kind != "Suite" {
			continue
		}
		suite := Suite{Path: path}
		encoded, err := document.Object.MarshalJSON()
		if err == nil {
			suite.Ignored, err = sigsjson.UnmarshalStrict(encoded, &suite.spec, sigsjson.DisallowUnknownFields)
		}
		if err == nil && len(suite.spec.Tests) == 0 && !suite.spec.Skip {
			err = errors.New("the Suite has no tests")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", document.Location(), err))
			continue
		}
		suites = append(suites, suite)
	}
	return suites, errors.Join(errs...)
}

// mentionsSuite is also true for a file that cannot be read, so that read goes on to report the error.
func mentionsSuite(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(manifest.NewTextReader(file), manifest.MaxDocumentBytes))
	return err != nil || bytes.Contains(text, []byte(suiteGroup))
}
