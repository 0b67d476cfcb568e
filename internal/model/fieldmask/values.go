package fieldmask

import (
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
)

// Value is what a document has at one path that a mask selects. Its JSON is public.
type Value struct {
	// Path is like object.spec.containers[0].image.
	Path string `json:"path"`
	// Value is decoded JSON. It is nil for null, and if Absent or Present is set.
	Value any `json:"value,omitempty"`
	// Absent means that there is nothing at the path. Present means that there is a map or a list, whose contents are not selected.
	Absent  bool `json:"absent,omitempty"`
	Present bool `json:"present,omitempty"`
}

// Values yields the selected values of decoded JSON, whose own path is root, and each selected field that is missing.
// It yields nothing if only the existence of the root is selected.
func (m *Mask) Values(root string, value any) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		v := valueLister{plain: regexp.MustCompile(`^[A-Za-z_]\w*$`), yield: func(found Value) bool {
			return (found.Present && found.Path == root) || yield(found)
		}}
		v.list(m, root, value)
	}
}

type valueLister struct {
	plain *regexp.Regexp
	yield func(Value) bool
}

// list returns false once yield has.
func (v valueLister) list(m *Mask, path string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		if !m.All && (len(m.Fields) > 0 || (m.Items != nil && len(value) > 0)) {
			return v.fields(m, path, value)
		} else if !m.All && len(value) > 0 {
			return v.yield(Value{Path: path, Present: true})
		}
	case []any:
		if m.All || m.List || len(value) == 0 {
			break
		} else if m.Items == nil {
			return v.yield(Value{Path: path, Present: true})
		}
		for i, item := range value {
			if !v.list(m.Items, path+"["+strconv.Itoa(i)+"]", item) {
				return false
			}
		}
		return true
	}
	return v.yield(Value{Path: path, Value: value})
}

func (v valueLister) fields(m *Mask, path string, values map[string]any) bool {
	var names []string
	for _, field := range m.Fields {
		names = append(names, field.Name)
	}
	if m.Items != nil {
		names = slices.AppendSeq(names, maps.Keys(values))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		value, found := values[name]
		below := v.join(path, name)
		if (found && !v.list(m.Field(name), below, value)) || (!found && !v.absent(m.Field(name), below)) {
			return false
		}
	}
	return true
}

// absent names the field that the mask leads to, if there is only one.
func (v valueLister) absent(m *Mask, path string) bool {
	for ; len(m.Fields) == 1 && m.Items == nil; m = m.Fields[0].Mask {
		path = v.join(path, m.Fields[0].Name)
	}
	return v.yield(Value{Path: path, Absent: true})
}

func (v valueLister) join(path, name string) string {
	if v.plain.MatchString(name) {
		return path + "." + name
	}
	return path + "[" + strconv.Quote(name) + "]"
}
