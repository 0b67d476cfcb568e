package lint

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
)

// form is the JSON type of a value, as far as it matters for selecting from it.
type form int

const (
	// record is an object with named fields, and dictionary one with any keys.
	record form = iota
	dictionary
	list
	scalar
)

// shape says what a value can hold. A nil shape is unknown, and so allows every path.
type shape struct {
	form   form
	fields map[string]*shape
	// open means that a record may have fields besides its named ones.
	open bool
	// member is the shape of a list's items or a dictionary's values, unless byKey is set and the key is known.
	member *shape
	byKey  func(key string) *shape
}

func recordOf(fields map[string]*shape) *shape { return &shape{fields: fields} }
func dictionaryOf(member *shape) *shape        { return &shape{form: dictionary, member: member} }

// with returns a copy of a record that has more fields.
func (s *shape) with(fields map[string]*shape) *shape {
	copied := &shape{fields: map[string]*shape{}, open: s.open}
	maps.Copy(copied.fields, s.fields)
	maps.Copy(copied.fields, fields)
	return copied
}

// step returns the shape after one step of a path, and whether the shape provides for that step.
func (s *shape) step(name string) (_ *shape, declared bool) {
	switch {
	case s == nil:
		return nil, true
	case name == AnyMember:
		return s.member, s.form != scalar
	case s.byKey != nil:
		return s.byKey(name), true
	case s.form == dictionary:
		return s.member, true
	}
	field, declared := s.fields[name]
	return field, declared
}

// follow returns the shape at a path, and whether a value can have that path.
func (s *shape) follow(path Path) (_ *shape, possible bool) {
	for _, name := range path {
		next, declared := s.step(name)
		if !declared && !s.open {
			return nil, false
		}
		s = next
	}
	return s, true
}

func (s *shape) has(path Path) bool {
	_, possible := s.follow(path)
	return possible
}

// goShapes holds the shapes of Kubernetes' Go types.
type goShapes map[reflect.Type]*shape

func (known goShapes) of(t reflect.Type) *shape {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if s, found := known[t]; found {
		return s
	}
	if t.Kind() == reflect.Interface || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()) {
		return nil
	}
	// The shape is stored before it is filled in, because a type may contain itself.
	s := &shape{form: scalar}
	known[t] = s
	switch {
	case t.Kind() == reflect.Struct:
		s.form, s.fields = record, map[string]*shape{}
		known.addFields(s, t)
	case t.Kind() == reflect.Map:
		s.form, s.member = dictionary, known.of(t.Elem())
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		s.form, s.member = list, known.of(t.Elem())
	}
	return s
}

func (known goShapes) addFields(s *shape, t reflect.Type) {
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous && field.Type.Kind() == reflect.Struct:
			known.addFields(s, field.Type)
		case name != "" && name != "-":
			s.fields[name] = known.of(field.Type)
		}
	}
}

// shapeOfSchema takes a structural schema. A reference to another schema has no type, and so is unknown.
func shapeOfSchema(schema *apiextensionsv1.JSONSchemaProps) *shape {
	switch {
	case schema == nil || (schema.Type == "" && len(schema.Properties) == 0):
		return nil
	case schema.Type == "array":
		return &shape{form: list, member: shapeOfSchema(ptr.Deref(schema.Items, apiextensionsv1.JSONSchemaPropsOrArray{}).Schema)}
	case schema.Type != "object" && schema.Type != "":
		return &shape{form: scalar}
	case schema.AdditionalProperties != nil && len(schema.Properties) == 0:
		return dictionaryOf(shapeOfSchema(schema.AdditionalProperties.Schema))
	}
	s := recordOf(map[string]*shape{})
	s.open = ptr.Deref(schema.XPreserveUnknownFields, false) || schema.XEmbeddedResource || schema.AdditionalProperties != nil
	for name, property := range schema.Properties {
		s.fields[name] = shapeOfSchema(&property)
	}
	return s
}

// including returns the shape with the fields that a decoded JSON value has where the shape leaves them open.
func (s *shape) including(value any) *shape {
	switch value := value.(type) {
	case map[string]any:
		if s == nil {
			s = &shape{open: true}
		}
		if s.form == record && len(s.fields)+len(value) <= maxCompared {
			s = s.with(nil)
			for name, field := range value {
				s.fields[name] = s.fields[name].including(field)
			}
		}
	case []any:
		if s == nil || s.form == list {
			member, _ := s.step(AnyMember)
			for _, item := range value[:min(len(value), maxCompared)] {
				member = member.including(item)
			}
			// Another constraint may give a value of another type, so only a schema can make this a list.
			if s == nil {
				return &shape{open: true, member: member}
			}
			return &shape{form: list, member: member}
		}
	}
	return s
}
