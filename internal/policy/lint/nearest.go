package lint

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	// maxSearchDepth is how many steps below a record a misplaced field is looked for.
	maxSearchDepth = 4
	// maxCompared bounds the fields of a record, and the items of a list, among which a similar name is looked for.
	maxCompared = 200
)

// distance ignores case, and counts two swapped letters as one mistake.
func distance(a, b string) int {
	a, b = strings.ToLower(shorten(a)), strings.ToLower(shorten(b))
	edits := levenshtein.ComputeDistance(a, b)
	if edits == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b)))) {
		return 1
	}
	return edits
}

// nearestField returns the field with the most similar name, and whether the name looks like a misspelling of it.
func (s *shape) nearestField(name string) (nearest string, misspelt bool) {
	if len(s.fields) == 0 || len(s.fields) > maxCompared {
		return "", false
	}
	nearest = slices.MinFunc(slices.Sorted(maps.Keys(s.fields)), func(a, b string) int {
		return cmp.Compare(distance(name, a), distance(name, b))
	})
	return nearest, distance(name, nearest) <= min(len(nearest)/4, 2)
}

// search returns the shortest path below the shape that ends in a field with a name, or nil.
func (s *shape) search(name string) Path {
	type place struct {
		*shape
		path Path
	}
	seen := map[*shape]bool{nil: true}
	for queue := []place{{s, nil}}; len(queue) > 0; queue = queue[1:] {
		here := queue[0]
		if seen[here.shape] || len(here.path) > maxSearchDepth {
			continue
		}
		seen[here.shape] = true
		if _, found := here.fields[name]; found {
			return append(slices.Clip(here.path), name)
		}
		queue = append(queue, place{here.member, append(slices.Clip(here.path), AnyMember)})
		for _, field := range slices.Sorted(maps.Keys(here.fields)) {
			// Of two paths, the one into the object is more likely meant than the one into its status or its Namespace.
			if field != "status" && field != "namespaceObject" {
				queue = append(queue, place{here.fields[field], append(slices.Clip(here.path), field)})
			}
		}
	}
	return nil
}

// suggest takes a path whose last step does not exist, and returns the valid path that was most likely meant, or nil.
func suggest(inputs *shape, path Path) Path {
	above := slices.Clip(path[:len(path)-1])
	parent, _ := inputs.follow(above)
	nearest, misspelt := parent.nearestField(path.last())
	if misspelt {
		return append(above, nearest)
	}
	// The field may be further down, or beside one of the steps that lead here.
	for depth := len(above); depth > 0 && depth >= len(above)-2; depth-- {
		start, _ := inputs.follow(above[:depth])
		if found := start.search(path.last()); found != nil {
			return slices.Concat(above[:depth], found)
		}
		if start.isObject() {
			break
		}
	}
	if nearest == "" {
		return nil
	}
	return append(above, nearest)
}

// isObject reports whether the shape is that of a whole Kubernetes object.
func (s *shape) isObject() bool {
	_, has := s.fields["apiVersion"]
	return has && s.fields["metadata"] != nil
}
