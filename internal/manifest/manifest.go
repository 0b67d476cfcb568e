// Package manifest reads Kubernetes objects from files as people save them:
// YAML, JSON or JSON Lines, in UTF-8 or UTF-16, with Lists unpacked.
//
// Reading goes on past a bad document, and every error names its file and line.
// What an object means is left to callers.
package manifest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Limits on input.
const (
	// MaxDocumentBytes bounds one document. A List is one document.
	MaxDocumentBytes = 64 << 20
	// MaxDepth bounds the nesting of maps and lists.
	MaxDepth = 200
	// maxErrors is how many errors are reported before the rest of a file is skipped.
	maxErrors = 20
)

var (
	errTooLarge = fmt.Errorf("the document is larger than the limit of %d MiB; split it, or use JSON Lines", MaxDocumentBytes>>20)
	errTooDeep  = fmt.Errorf("the document is nested deeper than the limit of %d levels", MaxDepth)
	errNoBOM    = errors.New("the file contains NUL bytes; save it as UTF-8, or as UTF-16 with a byte order mark")

	// ErrNotKubernetes marks a well-formed map that has none of the fields of a Kubernetes object.
	ErrNotKubernetes = errors.New("not a Kubernetes object: it has no apiVersion and no kind")
)

// Document is one object and where it came from.
type Document struct {
	// Origin is a file, or a resource of the cluster.
	Origin string `json:"origin"`
	// Line is where the object starts in its file, or zero.
	Line   int                        `json:"line,omitempty"`
	Object *unstructured.Unstructured `json:"object"`
	// Code is nil unless the object is a policy with code, from a YAML file.
	Code *CodeLines `json:"code,omitempty"`
	// Template is the file that Helm says it has rendered the object from, or empty.
	Template string `json:"-"`
}

// Location is the origin with its line.
func (d Document) Location() string { return location(d.Origin, d.Line) }

// Error is a file, or a part of one, that could not be read.
type Error struct {
	Path string
	Line int
	Err  error
}

// Location is the path with its line.
func (e *Error) Location() string { return location(e.Path, e.Line) }
func (e *Error) Error() string    { return e.Location() + ": " + e.Err.Error() }
func (e *Error) Unwrap() error    { return e.Err }

func location(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprintf("%s:%d", path, line)
}

// Content is what was read, and what could not be.
type Content struct {
	Documents []Document
	Errors    []*Error
	// Lists counts the Lists that were unpacked, empty ones too.
	Lists int
}

// Append adds what other holds.
func (c *Content) Append(other Content) {
	c.Documents = append(c.Documents, other.Documents...)
	c.Errors = append(c.Errors, other.Errors...)
	c.Lists += other.Lists
}

// Err joins the errors.
func (c Content) Err() error {
	errs := make([]error, len(c.Errors))
	for i, err := range c.Errors {
		errs[i] = err
	}
	return errors.Join(errs...)
}

// Objects returns the objects without their locations.
func (c Content) Objects() []*unstructured.Unstructured {
	objects := make([]*unstructured.Unstructured, len(c.Documents))
	for i, document := range c.Documents {
		objects[i] = document.Object
	}
	return objects
}

// NewTextReader returns a reader that drops a byte order mark and turns UTF-16 into UTF-8.
func NewTextReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder()))
}

// Read parses one stream. The name appears in documents and errors.
func Read(name string, r io.Reader) Content {
	p := parser{name: name}
	text := bufio.NewReaderSize(NewTextReader(r), 64<<10)
	head, _ := text.Peek(4096)
	switch start := strings.TrimLeft(string(head), " \t\r\n"); {
	case strings.Contains(start, "\x00"):
		p.fail(1, errNoBOM)
	case strings.HasPrefix(start, "{"), strings.HasPrefix(start, "["):
		p.readJSON(text)
	default:
		p.readYAML(text, 1)
	}
	return p.Content
}

// parser collects the content of one stream.
type parser struct {
	Content
	name string
}

func (p *parser) fail(line int, err error) {
	if p.tooManyErrors() {
		return
	}
	if len(p.Errors) == maxErrors {
		err = errors.New("too many errors; the rest of the file was not read")
	}
	p.Errors = append(p.Errors, &Error{Path: p.name, Line: line, Err: err})
}

func (p *parser) tooManyErrors() bool { return len(p.Errors) > maxErrors }

// addDocument adds a parsed document, or its items. itemLines holds their lines, where known.
func (p *parser) addDocument(value any, line int, itemLines []int) {
	lineOf := func(item int) int {
		if item < len(itemLines) {
			return itemLines[item]
		}
		return line
	}
	switch value := value.(type) {
	case nil:
	case []any:
		p.Lists++
		for i, item := range value {
			p.addDocument(item, lineOf(i), nil)
		}
	case map[string]any:
		if items, isList := listItems(value); isList {
			p.addDocument(items, line, itemLines)
			return
		}
		if err := checkObject(value); err != nil {
			p.fail(line, err)
		} else {
			p.Documents = append(p.Documents, Document{Origin: p.name, Line: line, Object: &unstructured.Unstructured{Object: value}})
		}
		items, _ := value["items"].([]any)
		for i, item := range items {
			p.addDocument(appliedItem(value, item), lineOf(i), nil)
		}
	default:
		p.fail(line, errors.New("not a Kubernetes object: expected a map with apiVersion and kind"))
	}
}

// listItems unpacks a List, or a typed one such as PodList, whose items lack a kind.
func listItems(fields map[string]any) ([]any, bool) {
	kind, _ := fields["kind"].(string)
	itemKind, endsInList := strings.CutSuffix(kind, "List")
	value, hasItems := fields["items"]
	items, isArray := value.([]any)
	// A custom resource may be called AllowList, and even have items; it has a name too.
	name, _, _ := unstructured.NestedString(fields, "metadata", "name")
	if !endsInList || (value != nil && !isArray) || (itemKind != "" && (!hasItems || name != "")) {
		return nil, false
	}
	for field := range fields {
		if !hasItems && field != "apiVersion" && field != "kind" && field != "metadata" {
			return nil, false
		}
	}
	for _, item := range items {
		if item, ok := item.(map[string]any); ok && itemKind != "" && item["kind"] == nil {
			item["apiVersion"], item["kind"] = fields["apiVersion"], itemKind
		}
	}
	return items, true
}

// appliedItem returns what kubectl would apply for one of an object's items, or nil. kubectl takes anything that has items for
// a List, and gives its kind to those that have none. An item without metadata has no name, and so cannot be applied.
func appliedItem(parent map[string]any, item any) any {
	fields, _ := item.(map[string]any)
	if _, hasMetadata := fields["metadata"].(map[string]any); !hasMetadata {
		return nil
	}
	if kind, _ := parent["kind"].(string); fields["kind"] == nil {
		fields = maps.Clone(fields)
		fields["apiVersion"], fields["kind"] = parent["apiVersion"], strings.TrimSuffix(kind, "List")
	}
	return fields
}

// checkObject rejects an object that constraints would silently fail to match.
func checkObject(fields map[string]any) error {
	isSet := func(name string) bool { return fields[name] != nil }
	if !slices.ContainsFunc([]string{"kind", "apiVersion", "metadata", "spec", "items"}, isSet) {
		return ErrNotKubernetes
	}
	for _, name := range []string{"kind", "apiVersion"} {
		if text, _ := fields[name].(string); text == "" {
			return fmt.Errorf("not a Kubernetes object: %s is missing or is not text", name)
		}
	}
	apiVersion, _ := fields["apiVersion"].(string)
	if _, err := schema.ParseGroupVersion(apiVersion); err != nil {
		return fmt.Errorf("apiVersion %q is not GROUP/VERSION or VERSION", apiVersion)
	}
	if fields["kind"] == "List" {
		return errors.New("a List must have a list named items")
	}
	metadata, isMap := fields["metadata"].(map[string]any)
	if !isMap && fields["metadata"] != nil {
		return errors.New("metadata must be a map")
	}
	for _, name := range []string{"name", "generateName", "namespace"} {
		if err := checkText("metadata."+name, metadata[name]); err != nil {
			return err
		}
	}
	labels, isMap := metadata["labels"].(map[string]any)
	if !isMap && metadata["labels"] != nil {
		return errors.New("metadata.labels must be a map")
	}
	var errs []error
	for key, value := range labels {
		errs = append(errs, checkText("metadata.labels."+key, value))
	}
	return errors.Join(errs...)
}

func checkText(field string, value any) error {
	if _, isText := value.(string); !isText && value != nil {
		return fmt.Errorf("%s must be text, but reads as %v; put it in quotes", field, value)
	}
	return nil
}
