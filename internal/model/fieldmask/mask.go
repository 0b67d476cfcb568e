// Package fieldmask selects parts of a JSON value, and prunes and hashes values by that selection.
//
// Two values are equal under a mask if AppendKey gives them the same key, and pruning a value never changes its key. Callers
// decide what to select. They build a mask with AddPath, AddItems and Merge, and must call Normalize before any other method.
package fieldmask

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Mask is a tree of selected paths. An empty node selects only the value's existence and type. True and false count as different
// types, and so do integers and other numbers.
type Mask struct {
	// All selects the value with everything in it.
	All bool `json:"whole,omitempty"`
	// Scalar selects the content of a string or a number.
	Scalar bool `json:"scalar,omitempty"`
	// Predicates selects which of them hold for a string. It is sorted by name. A mask that has any cannot be stored.
	Predicates []Predicate `json:"-"`
	// List selects everything in the value if it is a list.
	List bool `json:"list,omitempty"`
	// Fields is sorted by name.
	Fields []Field `json:"fields,omitempty"`
	// Items applies to every item of a list and every field of an object. It also selects their number and names.
	Items *Mask `json:"items,omitempty"`
}

// Field is the mask of one field of an object. The JSON names of Field and Mask are part of the stored plan.
type Field struct {
	Name  string `json:"name"`
	*Mask `json:"outline"`
}

// Everything returns a mask that selects the whole value.
func Everything() *Mask { return &Mask{All: true} }

func (m *Mask) position(name string) (int, bool) {
	return slices.BinarySearchFunc(m.Fields, name, func(f Field, name string) int { return strings.Compare(f.Name, name) })
}

// AddPath returns the node at a path of fields, and adds it if it is missing.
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

// AddItems returns Items, and adds it if it is missing.
func (m *Mask) AddItems() *Mask {
	if m.Items == nil {
		m.Items = &Mask{}
	}
	return m.Items
}

// Merge adds everything that other selects. other may be nil.
func (m *Mask) Merge(other *Mask) {
	if other == nil {
		return
	}
	m.All, m.Scalar, m.List = m.All || other.All, m.Scalar || other.Scalar, m.List || other.List
	for _, p := range other.Predicates {
		m.AddPredicate(p)
	}
	for _, field := range other.Fields {
		m.AddPath(field.Name).Merge(field.Mask)
	}
	if other.Items != nil {
		m.AddItems().Merge(other.Items)
	}
}

// maxNodes bounds a normalized mask, which can be exponentially larger than the paths that were added to it.
const maxNodes = 20_000

// Normalize merges Items into each named field and drops the nodes below All, so that a lookup needs only one node. Beyond
// maxNodes, the remaining nodes become All. It changes m, and returns it.
func (m *Mask) Normalize() *Mask {
	m.normalize(new(maxNodes))
	return m
}

func (m *Mask) normalize(budget *int) {
	*budget--
	if m.All || *budget < 0 {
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

// Field returns the mask of one field, or nil if it is not selected. m may be nil.
func (m *Mask) Field(name string) *Mask {
	if m == nil || m.All {
		return m
	}
	if i, found := m.position(name); found {
		return m.Fields[i].Mask
	}
	return m.Items
}

// Item returns the mask of each item of a list, or nil if they are not selected.
func (m *Mask) Item() *Mask {
	switch {
	case m.All:
		return m
	case m.List:
		return Everything()
	}
	return m.Items
}

// AnyField returns the union of the masks of all fields, or nil if none is selected. m may be nil.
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

// OnlyHasFields reports whether the mask selects nothing outside the named fields. Here a nil mask selects everything.
func (m *Mask) OnlyHasFields(names ...string) bool {
	isOther := func(f Field) bool { return !slices.Contains(names, f.Name) }
	return m != nil && !m.All && m.Items == nil && !slices.ContainsFunc(m.Fields, isOther)
}

// Covers reports whether m selects everything that other does. A nil mask selects nothing.
func (m *Mask) Covers(other *Mask) bool {
	switch {
	case other == nil || (m != nil && m.All):
		return true
	case m == nil || other.All || (other.Scalar && !m.Scalar) || (other.List && !m.List):
		return false
	case !m.coversPredicates(other) || !m.Items.Covers(other.Items):
		return false
	}
	return !slices.ContainsFunc(other.Fields, func(f Field) bool { return !m.Field(f.Name).Covers(f.Mask) })
}

// Paths lists the selected paths for users. A path ends in ? if only its existence and type are selected.
func (m *Mask) Paths(root string) []string {
	return m.appendPaths(nil, root, regexp.MustCompile(`^[A-Za-z_]\w*$`))
}

func (m *Mask) appendPaths(paths []string, path string, plain *regexp.Regexp) []string {
	// size(x) and x + y select both Scalar and Items, since x may be a string or a list. Show that as one path.
	isText := m.needsText() && len(m.Fields) == 0 && (m.Items == nil || (&Mask{All: m.Items.All}).Covers(m.Items))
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
