// Package lint finds mistakes in a policy that let it pass every object without an error: a field that cannot exist, or a
// pattern that cannot be parsed.
//
// It prefers a missed mistake to a false note. A read is a mistake only if it can succeed on none of the values that reach it,
// and nothing is said about a value whose shape is not known. Package analysis says what the code reads. No verdict depends on lint.
package lint

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Language decides the names under which code finds its inputs.
type Language int

// The languages. AdmissionCEL is that of a ValidatingAdmissionPolicy.
const (
	Rego Language = iota
	TemplateCEL
	AdmissionCEL
)

// Code is what a template or an admission policy may read, whatever its parameters and its object.
type Code struct {
	Language  Language
	Accesses  []Access
	Arguments []Argument
}

// Access is one place where the code selects a field, or iterates.
type Access struct {
	// Position is like template:3 or validations[0].expression:1.
	Position string
	// Paths holds all that it may select. They end in the same step.
	Paths []Path
	// Elsewhere means that it may also select from a value that is not part of the input.
	Elsewhere bool
	// Indirect means that the name comes from a variable, so the code may only be trying it here.
	Indirect bool
	// OrItem means that in a list, the name is looked for among the items.
	OrItem bool
}

// Argument is an argument of a function that fails unless the text has a certain Syntax.
type Argument struct {
	Position string
	Syntax   Syntax
	// Constants holds the texts in the code that may reach it, and Paths the parts of the input.
	Constants []string
	Paths     []Path
}

// Path starts with a variable of the language, such as input or object.
type Path []string

// AnyMember is the step to each item of a list, or each field of a map.
const AnyMember = "\x00"

func (p Path) last() string { return p[len(p)-1] }

func (p Path) hasPrefix(prefix Path) bool {
	return len(p) >= len(prefix) && slices.Equal(p[:len(prefix)], prefix)
}

// below returns the rest of the path after the first of the prefixes that it has.
func (p Path) below(prefixes []Path) (rest Path, found bool) {
	for _, prefix := range prefixes {
		if p.hasPrefix(prefix) {
			return p[len(prefix):], true
		}
	}
	return nil, false
}

func (p Path) String() string {
	var text strings.Builder
	plain := regexp.MustCompile(`^[A-Za-z_]\w*$`)
	for _, step := range p {
		switch {
		case step == AnyMember:
			text.WriteString("[*]")
		case plain.MatchString(step):
			text.WriteString("." + shorten(step))
		default:
			text.WriteString("[" + strconv.Quote(shorten(step)) + "]")
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// maxQuoted bounds the bytes of a name or a pattern that a note repeats.
const maxQuoted = 100

func shorten(text string) string {
	if len(text) <= maxQuoted {
		return text
	}
	return strings.ToValidUTF8(text[:maxQuoted], "") + "…"
}

// objects returns the paths of the object under review.
func (l Language) objects() []Path {
	if l == Rego {
		return []Path{{"input", "review", "object"}, {"input", "review", "oldObject"}}
	}
	return []Path{{"object"}, {"oldObject"}}
}

// parameters returns the paths of a constraint's spec.parameters, or of a binding's parameter object.
func (l Language) parameters() []Path {
	switch l {
	case Rego:
		return []Path{{"input", "parameters"}}
	case TemplateCEL:
		return []Path{{"variables", "params"}, {"params", "spec", "parameters"}}
	default:
		return []Path{{"params"}}
	}
}

// bodyPaths returns what the code reads of its object, apart from the fields that every kind has.
func (c *Code) bodyPaths() (paths []Path) {
	for _, access := range c.Accesses {
		for _, path := range access.Paths {
			rest, _ := path.below(c.Language.objects())
			if len(rest) > 0 && !slices.Contains([]string{"apiVersion", "kind", "metadata", AnyMember}, rest[0]) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// reads reports whether the code reads one of some fields, below one of some paths.
func (c *Code) reads(prefixes []Path, fields ...Path) bool {
	return slices.ContainsFunc(c.Accesses, func(access Access) bool {
		return slices.ContainsFunc(access.Paths, func(path Path) bool {
			rest, _ := path.below(prefixes)
			return slices.ContainsFunc(fields, rest.hasPrefix)
		})
	})
}

// readsKind reports whether the code can tell kinds apart, and so may have branches for those that a constraint does not match.
func (c *Code) readsKind() bool {
	return c.reads(append(c.Language.objects(), Path{"input", "review"}, Path{"request"}),
		Path{"kind"}, Path{"resource"}, Path{"requestKind"}, Path{"requestResource"})
}

// readsLabels reports whether the code reads its object's labels or annotations, and so has a use for any kind.
func (c *Code) readsLabels() bool {
	return c.reads(c.Language.objects(), Path{"metadata", "labels"}, Path{"metadata", "annotations"})
}
