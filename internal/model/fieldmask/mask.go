// Package fieldmask says which parts of a JSON value matter.
//
// Two values agree on an outline when they have the same Key. Pruning gives the
// smallest value that agrees with the original. What matters, and to whom, is for
// callers to work out.
package fieldmask

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Mask is one place in a value. Its being there means that it matters whether
// the place exists and what type it has. True and false count as two types, and so
// do whole numbers and others.
type Mask struct {
	// All means that everything here matters.
	All bool `json:"whole,omitempty"`
	// Scalar means that the content of a string or a number here matters.
	Scalar bool `json:"scalar,omitempty"`
	// List means that, if this is a list, all of it matters.
	List bool `json:"list,omitempty"`
	// Fields is sorted by name.
	Fields []Field `json:"fields,omitempty"`
	// Items applies to every item or field, and makes their number and names matter.
	Items *Mask `json:"items,omitempty"`
}

// Field is a named place in an object.
type Field struct {
	Name  string `json:"name"`
	*Mask `json:"outline"`
}

// Everything returns the outline in which all matters.
func Everything() *Mask { return &Mask{All: true} }

func (m *Mask) position(name string) (int, bool) {
	return slices.BinarySearchFunc(m.Fields, name, func(f Field, name string) int { return strings.Compare(f.Name, name) })
}

// AddPath returns the place at a path of fields, which it adds if need be.
func (m *Mask) AddPath(path ...string) *Mask {
	for _, name := range path {
		i, found := m.position(name)
		if !found {
			m.Fields = slices.Insert(m.Fields, i, Field{Name: name, Mask: &Mask{}})
		}
		m = m.Fields[i].Mask
	}
	return m
}

// AddItems returns the place of every item or field, which it adds if need be.
func (m *Mask) AddItems() *Mask {
	if m.Items == nil {
		m.Items = &Mask{}
	}
	return m.Items
}

// Merge makes all matter that matters in other, which may be nil.
func (m *Mask) Merge(other *Mask) {
	if other == nil {
		return
	}
	m.All, m.Scalar, m.List = m.All || other.All, m.Scalar || other.Scalar, m.List || other.List
	for _, field := range other.Fields {
		m.AddPath(field.Name).Merge(field.Mask)
	}
	if other.Items != nil {
		m.AddItems().Merge(other.Items)
	}
}

// maxNodes bounds a settled outline, which can be exponentially larger than the paths that went into it.
const maxNodes = 20_000

// Normalize ends the building of an outline. The methods that follow need that done.
// Past maxPlaces, everything matters in the places that remain.
func (m *Mask) Normalize() *Mask {
	m.normalize(new(maxNodes))
	return m
}

func (m *Mask) normalize(budget *int) {
	if *budget--; m.All || *budget < 0 {
		*m = Mask{All: true}
	}
	if m.Items != nil {
		m.Items.normalize(budget)
	}
	for _, field := range m.Fields {
		if *budget > 0 {
			field.Merge(m.Items)
		}
		field.normalize(budget)
	}
}

// Field returns what matters of one field, or nil. o may be nil.
func (m *Mask) Field(name string) *Mask {
	if m == nil || m.All {
		return m
	}
	if i, found := m.position(name); found {
		return m.Fields[i].Mask
	}
	return m.Items
}

// Item returns what matters of each item of a list, or nil.
func (m *Mask) Item() *Mask {
	switch {
	case m.All:
		return m
	case m.List:
		return Everything()
	}
	return m.Items
}

// AnyField returns what matters of one field or another, or nil. o may be nil.
func (m *Mask) AnyField() *Mask {
	if m == nil || m.All {
		return m
	}
	if len(m.Fields) == 0 {
		return m.Items
	}
	union := &Mask{}
	for _, field := range m.Fields {
		union.Merge(field.Mask)
	}
	return union.Normalize()
}

// OnlyHasFields reports whether nothing matters outside the named fields. o may be nil, for everything.
func (m *Mask) OnlyHasFields(names ...string) bool {
	return m != nil && !m.All && m.Items == nil && !slices.ContainsFunc(m.Fields, func(f Field) bool { return !slices.Contains(names, f.Name) })
}

// Covers reports whether all that matters in other matters in o. Either may be nil.
func (m *Mask) Covers(other *Mask) bool {
	switch {
	case other == nil || (m != nil && m.All):
		return true
	case m == nil || other.All || (other.Scalar && !m.Scalar) || (other.List && !m.List) || !m.Items.Covers(other.Items):
		return false
	}
	return !slices.ContainsFunc(other.Fields, func(f Field) bool { return !m.Field(f.Name).Covers(f.Mask) })
}

// Paths lists the outline for people. A path that ends in ? is only checked for.
func (m *Mask) Paths(root string) []string {
	return m.appendPaths(nil, root, regexp.MustCompile(`^[A-Za-z_]\w*$`))
}

func (m *Mask) appendPaths(paths []string, path string, plain *regexp.Regexp) []string {
	// Code that adds or measures a value does not say whether it takes it for a string or a list.
	isText := m.Scalar && len(m.Fields) == 0 && (m.Items == nil || (&Mask{All: m.Items.All}).Covers(m.Items))
	switch {
	case m.All || isText:
		return append(paths, path)
	case m.Items != nil:
		paths = m.Items.appendPaths(paths, path+"[*]", plain)
	case len(m.Fields) == 0:
		return append(paths, path+"?")
	}
	for _, field := range m.Fields {
		step := "[" + strconv.Quote(field.Name) + "]"
		if plain.MatchString(field.Name) {
			step = "." + field.Name
		}
		if !m.Items.Covers(field.Mask) {
			paths = field.appendPaths(paths, strings.TrimPrefix(path+step, "."), plain)
		}
	}
	return paths
}
