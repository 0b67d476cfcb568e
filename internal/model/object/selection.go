package object

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Selection is some of the objects of a kind, and some of their fields. The zero
// value is all of both.
type Selection struct {
	Namespace string `json:"namespace,omitempty"`
	// LabelSelector and Fields are selectors, as the API server takes them.
	LabelSelector string `json:"labelSelector,omitempty"`
	FieldSelector string `json:"fieldSelector,omitempty"`
	FieldFilter
}

// IsZero reports whether everything is selected.
func (s Selection) IsZero() bool {
	return s.Namespace+s.LabelSelector+s.FieldSelector == "" && s.keepsAll()
}

func (s Selection) String() string {
	var parts []string
	if s.Namespace != "" {
		parts = append(parts, "in "+s.Namespace)
	}
	if selectors := strings.Trim(s.LabelSelector+","+s.FieldSelector, ","); selectors != "" {
		parts = append(parts, "where "+selectors)
	}
	return strings.Join(parts, " ")
}

// ID is a short name for the selection, which is empty for the zero one.
func (s Selection) ID() string {
	if s.IsZero() {
		return ""
	}
	encoded, _ := json.Marshal(s)
	return "#" + string(Sum(encoded)[:12])
}

// FieldFilter says which fields of an object remain. An object always keeps its
// apiVersion, kind, name and namespace, unless they are dropped.
type FieldFilter struct {
	// Keep is empty to keep all that Drop does not name.
	Keep []FieldPath `json:"keep,omitempty"`
	Drop []FieldPath `json:"drop,omitempty"`
}

func (f FieldFilter) keepsAll() bool { return len(f.Keep)+len(f.Drop) == 0 }

// FieldPath names a field, starting from the root. At a list, it applies to each item.
type FieldPath []string

// ParseFieldPath reads paths like spec.containers.image and metadata.labels["a.b/c"].
func ParseFieldPath(text string) (FieldPath, error) {
	step := regexp.MustCompile(`^(?:\.([^.\[\]\s*]+)|\["([^"]+)"\]|\[\*?\])`)
	var path FieldPath
	for rest := "." + strings.TrimPrefix(text, "."); rest != ""; {
		found := step.FindStringSubmatch(rest)
		if found == nil {
			return nil, fmt.Errorf(`%q is not a path like spec.containers.image or metadata.labels["a.b/c"]`, text)
		}
		rest = rest[len(found[0]):]
		if found[1]+found[2] != "" {
			path = append(path, found[1]+found[2])
		}
	}
	return path, nil
}

// Prune applies the filter to each object, in place.
func (f FieldFilter) Prune(objects []Raw) error {
	if f.keepsAll() {
		return nil
	}
	keep := slices.Concat(f.Keep, []FieldPath{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}})
	for i, raw := range objects {
		if raw.Deleted() {
			continue
		}
		var value any
		decoder := json.NewDecoder(bytes.NewReader(raw.Body))
		decoder.UseNumber()
		if err := decoder.Decode(&value); err != nil {
			return fmt.Errorf("%s cannot be decoded: %w", raw.Key, err)
		}
		if len(f.Keep) > 0 {
			prune(value, keep, true)
		}
		prune(value, f.Drop, false)
		body, err := json.Marshal(value)
		if err != nil {
			return err
		}
		objects[i] = NewRaw(raw.Key, body)
	}
	return nil
}

// prune removes the fields that the paths name, or when keeping, all others.
func prune(value any, paths []FieldPath, keeping bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			prune(item, paths, keeping)
		}
	case map[string]any:
		for name, field := range value {
			var below []FieldPath
			named := false
			for _, path := range paths {
				if path[0] == name {
					named = named || len(path) == 1
					below = append(below, path[1:])
				}
			}
			if !named && len(below) > 0 {
				prune(field, below, keeping)
			} else if named != keeping {
				delete(value, name)
			}
		}
	}
}

// Hides reports whether nothing at or below a path remains.
func (f FieldFilter) Hides(path ...string) bool {
	above := func(p FieldPath) bool { return len(p) <= len(path) && slices.Equal(p, path[:len(p)]) }
	touches := func(p FieldPath) bool { return above(p) || (len(p) > len(path) && slices.Equal(p[:len(path)], path)) }
	return slices.ContainsFunc(f.Drop, above) || (len(f.Keep) > 0 && !slices.ContainsFunc(f.Keep, touches))
}
