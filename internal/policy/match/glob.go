package match

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Glob is a name that may start or end with the wildcard *.
type Glob string

// Globs matches a name if any of its members does.
type Globs []Glob

func (g Glob) parts() (text string, anyStart, anyEnd bool) {
	text, anyStart = strings.CutPrefix(string(g), "*")
	return strings.TrimSuffix(text, "*"), anyStart, strings.HasSuffix(string(g), "*")
}

func (g Glob) matches(name string) bool {
	switch text, anyStart, anyEnd := g.parts(); {
	case anyStart && anyEnd:
		return strings.Contains(name, text)
	case anyStart:
		return strings.HasSuffix(name, text)
	case anyEnd:
		return strings.HasPrefix(name, text)
	default:
		return name == text
	}
}

// matchesPrefix reports whether the glob matches every name that starts with prefix.
func (g Glob) matchesPrefix(prefix string) bool {
	return strings.HasSuffix(string(g), "*") && g.matches(prefix)
}

func (g Glob) validate(field string) error {
	text, _, _ := g.parts()
	if strings.Trim(text, "-:abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return fmt.Errorf("%s is %q, but may hold only a-z, 0-9, - and :, with a * at either end", field, g)
	}
	return nil
}

// Matches reports whether any of the globs matches a name.
func (gs Globs) Matches(name string) bool {
	return slices.ContainsFunc(gs, func(g Glob) bool { return g.matches(name) })
}

// Validate returns an error for the first invalid glob in a field.
func (gs Globs) Validate(field string) error {
	for i, g := range gs {
		if err := g.validate(fmt.Sprintf("%s[%d]", field, i)); err != nil {
			return err
		}
	}
	return nil
}

// MatchNamespaceOf reports whether the globs match an object's namespace, or its name if it is a Namespace.
// They never match other cluster-scoped objects.
func (gs Globs) MatchNamespaceOf(kind schema.GroupKind, key object.Key) bool {
	namespace := effectiveNamespace(kind, key)
	return namespace != "" && gs.Matches(namespace)
}

// effectiveNamespace counts a Namespace as being inside itself.
func effectiveNamespace(kind schema.GroupKind, key object.Key) string {
	if kind == object.NamespaceKind().GroupKind() {
		return key.Name
	}
	return key.Namespace
}
