package mutation

import (
	"fmt"
	"slices"
)

// walk is one application of a mutator to an object. Its methods take the index of a step in the mutator's location.
// They create what is missing on the way, and keep it only if they reach the location.
type walk struct {
	*Mutator
	edit edit
	work *budget
}

// visit follows the rest of the location within a value, and returns what replaces that value if it has reached the end.
func (w walk) visit(value any, depth int) (replacement any, reached bool, err error) {
	if !w.work.spend(1) {
		return nil, false, nil
	}
	if w.location[depth].inList {
		list, isList := value.([]any)
		if !isList {
			return nil, false, fmt.Errorf("%s is not a list", w.location[:depth])
		}
		if w.work.spend(len(list)); depth == len(w.location)-1 {
			return w.setElement(list, depth)
		}
		return w.visitElements(list, depth)
	}
	fields, isMap := value.(map[string]any)
	if !isMap {
		return nil, false, fmt.Errorf("%s is not a map", w.location[:depth])
	}
	reached, err = w.visitField(fields, depth)
	return fields, reached, err
}

func (w walk) visitField(fields map[string]any, depth int) (reached bool, err error) {
	field := w.location[depth].field
	value, exists := fields[field]
	switch {
	case !w.allows(depth, exists):
		return false, nil
	case depth == len(w.location)-1:
		value, keep, err := w.edit(value, exists)
		if err != nil {
			return false, fmt.Errorf("%s %w", w.location, err)
		}
		if keep {
			fields[field] = value
		}
		return true, nil
	case exists:
	case w.location[depth+1].inList:
		value = []any{}
	default:
		value = map[string]any{}
	}
	if value, reached, err = w.visit(value, depth+1); reached {
		fields[field] = value
	}
	return reached, err
}

func (w walk) visitElements(list []any, depth int) (replacement []any, reached bool, err error) {
	s := w.location[depth]
	exists := s.key == nil || slices.ContainsFunc(list, s.selects)
	if !w.allows(depth, exists) {
		return nil, false, nil
	}
	if !exists {
		list = append(slices.Clip(list), map[string]any{s.field: s.key})
	}
	for _, element := range list {
		if s.selects(element) {
			_, reachedHere, err := w.visit(element, depth+1)
			if err != nil {
				return nil, false, err
			}
			reached = reached || reachedHere
		}
	}
	return list, reached, nil
}

// setElement replaces the first element with the location's key, or appends one.
func (w walk) setElement(list []any, depth int) (replacement []any, reached bool, err error) {
	value, _, _ := w.edit(nil, false)
	for i, element := range list {
		if _, isMap := element.(map[string]any); !isMap {
			return nil, false, fmt.Errorf("an element of %s is not a map", w.location[:depth])
		}
		if w.location[depth].selects(element) {
			return slices.Replace(slices.Clone(list), i, i+1, value), w.allows(depth, true), nil
		}
	}
	return append(slices.Clip(list), value), w.allows(depth, false), nil
}

func (s step) selects(element any) bool {
	fields, _ := element.(map[string]any)
	return s.key == nil || fields[s.field] == s.key
}
