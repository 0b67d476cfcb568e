package lint

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// maxKinds bounds the kinds that one policy is checked against.
const maxKinds = 50

// matchedKind is a kind that a policy matches, with the shape of the inputs for each of its versions.
type matchedKind struct {
	schema.GroupKind
	inputs []*shape
	// guessed means that the policy names no API group, and so may be meant for a custom kind with the same name.
	guessed bool
}

func (k matchedKind) has(path Path) bool {
	return slices.ContainsFunc(k.inputs, func(s *shape) bool { return s.has(path) })
}

// Kinds returns the mistakes that show only with the kinds that a constraint matches, and that Template therefore misses.
// It returns none unless the schemas of all those kinds are known.
//
// One template may serve many kinds, so a field of another kind is a mistake only if the code reads nothing else.
func (c *Checker) Kinds(code *Code, selectors []match.KindSelector) (notes []string) {
	if len(code.bodyPaths()) == 0 {
		return nil
	}
	kinds := c.resolve(code.Language, selectors)
	var inputs []*shape
	var names []string
	for _, kind := range kinds {
		if inputs = append(inputs, kind.inputs...); !slices.Contains(names, kind.Kind) {
			names = append(names, kind.Kind)
		}
	}
	known := code.mistakes(c.kinds.inputs(code.Language, c.kinds.anyKind(), nil))
	sure := !slices.ContainsFunc(kinds, func(k matchedKind) bool { return k.guessed })
	// blind means that nothing that could decide a verdict exists in any of the kinds.
	blind := sure && !code.readsLabels() && !slices.ContainsFunc(kinds, code.readsBodyOf)
	for _, m := range code.mistakes(inputs...) {
		rest, inObject := m.path.below(code.Language.objects())
		if !inObject || slices.ContainsFunc(known, func(other mistake) bool { return other.access == m.access }) {
			continue
		}
		likely := m.isMisspelt() || (sure && (m.parent.form != record || !code.readsKind()))
		if blind || (likely && !c.kinds.someBuiltinHas(rest)) {
			notes = append(notes, fmt.Sprintf("%s in %s%s", m, strings.Join(names, " or "), m.advice(code.Language)))
		}
	}
	if sure && !blind && !code.readsKind() {
		notes = append(notes, code.missedTemplates(kinds)...)
	}
	return limited(notes)
}

// resolve returns nothing if the selectors match a kind whose schema is not known.
func (c *Checker) resolve(language Language, selectors []match.KindSelector) (kinds []matchedKind) {
	for _, selector := range selectors {
		if match.Listed(selector.Kinds, "*") {
			return nil
		}
		for _, name := range selector.Kinds {
			before, anyGroup := len(kinds), match.Listed(selector.Groups, "*")
			for _, kind := range c.candidates(selector.Groups, name) {
				matched := matchedKind{GroupKind: kind, guessed: anyGroup}
				for _, version := range c.kinds.versionsOf(kind) {
					matched.inputs = append(matched.inputs, c.kinds.inputs(language, version, nil))
				}
				if len(matched.inputs) > 0 {
					kinds = append(kinds, matched)
				} else if c.kinds.builtin[kind.Group] == nil && len(c.kinds.schemas[kind.Group]) == 0 {
					return nil
				}
			}
			if len(kinds) == before || len(kinds) > maxKinds {
				return nil
			}
		}
	}
	return kinds
}

func (c *Checker) candidates(groups []string, name string) (kinds []schema.GroupKind) {
	if match.Listed(groups, "*") {
		return slices.DeleteFunc(c.kinds.builtinKinds(), func(kind schema.GroupKind) bool { return kind.Kind != name })
	}
	for _, group := range groups {
		kinds = append(kinds, schema.GroupKind{Group: group, Kind: name})
	}
	return kinds
}

// bodyLeaves returns those of bodyPaths that are not only steps on the way to another.
func (c *Code) bodyLeaves() []Path {
	paths, inner := c.bodyPaths(), map[string]bool{}
	for _, path := range paths {
		inner[strings.Join(path[:len(path)-1], ".")] = true
	}
	return slices.DeleteFunc(paths, func(path Path) bool { return inner[strings.Join(path, ".")] })
}

// readsBodyOf reports whether the code can find anything that it looks for in a kind, outside the metadata.
func (c *Code) readsBodyOf(kind matchedKind) bool {
	return slices.ContainsFunc(c.bodyLeaves(), kind.has)
}

// missedTemplates returns a note for each workload that is matched by code which was written for Pods alone.
func (c *Code) missedTemplates(kinds []matchedKind) (notes []string) {
	for _, kind := range kinds {
		if c.readsBodyOf(kind) {
			continue
		}
		for _, m := range c.mistakes(kind.inputs...) {
			if slices.Contains(suggest(m.inputs, m.path), "template") && m.path.last() != "template" {
				notes = append(notes, fmt.Sprintf("%s in %s%s", m, kind.Kind, m.advice(c.Language)))
				break
			}
		}
	}
	return notes
}
