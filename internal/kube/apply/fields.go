package apply

import (
	"reflect"
	"strings"
)

// fields is a JSON object.
type fields = map[string]any

// child returns the object at a path, or nil.
func child(parent fields, path ...string) fields {
	for _, name := range path {
		parent, _ = parent[name].(fields)
	}
	return parent
}

// ensure returns the object at a path, and creates it if there is none.
func ensure(parent fields, path ...string) fields {
	for _, name := range path {
		if child(parent, name) == nil {
			parent[name] = fields{}
		}
		parent = child(parent, name)
	}
	return parent
}

// all returns the objects at a path with dots, in which any step may be a list.
func all(parent fields, path string) (found []fields) {
	name, rest, _ := strings.Cut(path, ".")
	items, isList := parent[name].([]any)
	if !isList {
		items = []any{parent[name]}
	}
	for _, item := range items {
		if o, isObject := item.(fields); isObject && rest == "" {
			found = append(found, o)
		} else if isObject {
			found = append(found, all(o, rest)...)
		}
	}
	return found
}

// isEmpty reports whether omitempty would leave a value out.
func isEmpty(value any) bool {
	switch value := value.(type) {
	case nil:
		return true
	case fields:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return reflect.ValueOf(value).IsZero()
}
