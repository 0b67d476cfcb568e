package replication

import (
	"encoding/json"
	"net/url"
	"strings"
)

// In OPA the cost of a patch grows with the square of its length, and the cost of a creation with the
// number of its siblings. Past these limits, Diff replaces the parent instead.
const (
	maxCreations = 20
	maxSiblings  = 200
	maxOps       = 1000
)

// Verb is what an Op does.
type Verb int

// The verbs. OPA refuses to replace or remove what is absent.
const (
	Create Verb = iota
	Replace
	Remove
)

// Op is one step of a patch.
type Op struct {
	Verb Verb
	Path []string
	// Value appends the JSON to write. It is nil for Remove.
	Value func(out []byte) []byte
}

// Literal returns an Op.Value that writes a Go value.
func Literal[T string | bool | map[string]string](value T) func([]byte) []byte {
	encoded, _ := json.Marshal(value)
	return func(out []byte) []byte { return append(out, encoded...) }
}

// Pointer encodes a path as OPA reads it in a patch: percent-encoded, with ~0 and ~1 within.
func Pointer(path []string) string {
	var pointer strings.Builder
	for _, step := range path {
		pointer.WriteString("/" + url.PathEscape(strings.ReplaceAll(strings.ReplaceAll(step, "~", "~0"), "/", "~1")))
	}
	return pointer.String()
}

// AppendOps appends a JSON array of operations. create is the name for Create: "add" in the REST API, "upsert" in a delta bundle.
func AppendOps(out []byte, ops []Op, create string) []byte {
	names := [...]string{Create: create, Replace: "replace", Remove: "remove"}
	out = append(out, '[')
	for i, op := range ops {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, `{"op":"`+names[op.Verb]+`","path":"`+Pointer(op.Path)+`"`...)
		if op.Value != nil {
			out = op.Value(append(out, `,"value":`...))
		}
		out = append(out, '}')
	}
	return append(out, ']')
}

// Diff returns the operations that turn the Tree at a path into another. No two of them touch the same path.
func Diff(path []string, from, to *Tree) []Op {
	if from.digest == to.digest {
		return nil
	}
	replaceAll := []Op{{Verb: Replace, Path: path, Value: to.AppendJSON}}
	if from.branches[""] != nil || to.branches[""] != nil {
		// A cluster-scoped object and a namespace can have the same name, so a mixture cannot be patched.
		if len(from.branches) != 1 || len(to.branches) != 1 || from.branches[""] == nil || to.branches[""] == nil {
			return replaceAll
		}
		return diffBranch(path, from.branches[""], to.branches[""])
	}
	var ops []Op
	creations := 0
	for namespace := range from.branches {
		if to.branches[namespace] == nil {
			ops = append(ops, Op{Verb: Remove, Path: childPath(path, namespace)})
		}
	}
	for namespace, b := range to.branches {
		if old := from.branches[namespace]; old == nil {
			ops = append(ops, Op{Verb: Create, Path: childPath(path, namespace), Value: b.appendJSON})
			creations++
		} else if old != b {
			ops = append(ops, diffBranch(childPath(path, namespace), old, b)...)
		}
	}
	if creations > maxCreations || len(ops) > maxOps {
		return replaceAll
	}
	return ops
}

func diffBranch(path []string, from, to *branch) []Op {
	var ops []Op
	creations := 0
	for name := range from.leaves {
		if to.leaves[name] == nil {
			ops = append(ops, Op{Verb: Remove, Path: childPath(path, name)})
		}
	}
	for name, l := range to.leaves {
		if old := from.leaves[name]; old == nil {
			ops = append(ops, Op{Verb: Create, Path: childPath(path, name), Value: l.appendJSON})
			creations++
		} else if old.digest != l.digest {
			ops = append(ops, Op{Verb: Replace, Path: childPath(path, name), Value: l.appendJSON})
		}
	}
	if creations > maxCreations || len(ops) > maxSiblings {
		return []Op{{Verb: Replace, Path: path, Value: to.appendJSON}}
	}
	return ops
}
