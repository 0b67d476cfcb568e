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

// Outline is one place in a value. Its being there means that it matters whether
// the place exists and what type it has. True and false count as two types, and so
// do whole numbers and others.
type Outline struct {
	// Whole means that everything here matters.
	Whole bool `json:"whole,omitempty"`
	// Scalar means that the content of a string or a number here matters.
	Scalar bool `json:"scalar,omitempty"`
	// List means that, if this is a list, all of it matters.
	List bool `json:"list,omitempty"`
	// Fields is sorted by name.
	Fields []Field `json:"fields,omitempty"`
	// Items applies to every item or field, and makes their number and names matter.
	Items *Outline `json:"items,omitempty"`
}

// Field is a named place in an object.
type Field struct {
	Name     string `json:"name"`
	*Outline `json:"outline"`
}

// Everything returns the outline in which all matters.
func Everything() *Outline { return &Outline{Whole: true} }

func (o *Outline) position(name string) (int, bool) {
	return slices.BinarySearchFunc(o.Fields, name, func(f Field, name string) int { return strings.Compare(f.Name, name) })
}

// At returns the place at a path of fields, which it adds if need be.
func (o *Outline) At(path ...string) *Outline {
	for _, name := range path {
		i, found := o.position(name)
		if !found {
			o.Fields = slices.Insert(o.Fields, i, Field{Name: name, Outline: &Outline{}})
		}
		o = o.Fields[i].Outline
	}
	return o
}

// Each returns the place of every item or field, which it adds if need be.
func (o *Outline) Each() *Outline {
	if o.Items == nil {
		o.Items = &Outline{}
	}
	return o.Items
}

// Add makes all matter that matters in other, which may be nil.
func (o *Outline) Add(other *Outline) {
	if other == nil {
		return
	}
	o.Whole, o.Scalar, o.List = o.Whole || other.Whole, o.Scalar || other.Scalar, o.List || other.List
	for _, field := range other.Fields {
		o.At(field.Name).Add(field.Outline)
	}
	if other.Items != nil {
		o.Each().Add(other.Items)
	}
}

// maxPlaces bounds a settled outline, which can be exponentially larger than the paths that went into it.
const maxPlaces = 20_000

// Settle ends the building of an outline. The methods that follow need that done.
// Past maxPlaces, everything matters in the places that remain.
func (o *Outline) Settle() *Outline {
	o.settle(new(maxPlaces))
	return o
}

func (o *Outline) settle(room *int) {
	if *room--; o.Whole || *room < 0 {
		*o = Outline{Whole: true}
	}
	if o.Items != nil {
		o.Items.settle(room)
	}
	for _, field := range o.Fields {
		if *room > 0 {
			field.Add(o.Items)
		}
		field.settle(room)
	}
}

// Field returns what matters of one field, or nil. o may be nil.
func (o *Outline) Field(name string) *Outline {
	if o == nil || o.Whole {
		return o
	}
	if i, found := o.position(name); found {
		return o.Fields[i].Outline
	}
	return o.Items
}

// Item returns what matters of each item of a list, or nil.
func (o *Outline) Item() *Outline {
	switch {
	case o.Whole:
		return o
	case o.List:
		return Everything()
	}
	return o.Items
}

// AnyField returns what matters of one field or another, or nil. o may be nil.
func (o *Outline) AnyField() *Outline {
	if o == nil || o.Whole {
		return o
	}
	if len(o.Fields) == 0 {
		return o.Items
	}
	union := &Outline{}
	for _, field := range o.Fields {
		union.Add(field.Outline)
	}
	return union.Settle()
}

// Within reports whether nothing matters outside the named fields. o may be nil, for everything.
func (o *Outline) Within(names ...string) bool {
	return o != nil && !o.Whole && o.Items == nil && !slices.ContainsFunc(o.Fields, func(f Field) bool { return !slices.Contains(names, f.Name) })
}

// Covers reports whether all that matters in other matters in o. Either may be nil.
func (o *Outline) Covers(other *Outline) bool {
	switch {
	case other == nil || (o != nil && o.Whole):
		return true
	case o == nil || other.Whole || (other.Scalar && !o.Scalar) || (other.List && !o.List) || !o.Items.Covers(other.Items):
		return false
	}
	return !slices.ContainsFunc(other.Fields, func(f Field) bool { return !o.Field(f.Name).Covers(f.Outline) })
}

// Paths lists the outline for people. A path that ends in ? is only checked for.
func (o *Outline) Paths(root string) []string {
	return o.appendPaths(nil, root, regexp.MustCompile(`^[A-Za-z_]\w*$`))
}

func (o *Outline) appendPaths(paths []string, path string, plain *regexp.Regexp) []string {
	// Code that adds or measures a value does not say whether it takes it for a string or a list.
	isText := o.Scalar && len(o.Fields) == 0 && (o.Items == nil || (&Outline{Whole: o.Items.Whole}).Covers(o.Items))
	switch {
	case o.Whole || isText:
		return append(paths, path)
	case o.Items != nil:
		paths = o.Items.appendPaths(paths, path+"[*]", plain)
	case len(o.Fields) == 0:
		return append(paths, path+"?")
	}
	for _, field := range o.Fields {
		step := "[" + strconv.Quote(field.Name) + "]"
		if plain.MatchString(field.Name) {
			step = "." + field.Name
		}
		if !o.Items.Covers(field.Outline) {
			paths = field.appendPaths(paths, strings.TrimPrefix(path+step, "."), plain)
		}
	}
	return paths
}
