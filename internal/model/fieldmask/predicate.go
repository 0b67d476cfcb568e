package fieldmask

import (
	"slices"
	"strings"
)

// Predicates run outside the limits of an evaluation, so these bound their work. Beyond each, the string's content is used.
const (
	maxPredicates = 32
	// maxTestedBytes bounds a string, and maxTestedKeyBytes the key that comes before it.
	maxTestedBytes    = 256
	maxTestedKeyBytes = 1024
)

// Predicate is a pure test of a string, such as whether it has a certain prefix.
type Predicate struct {
	// Name must differ between predicates that can give different answers.
	Name  string
	Holds func(string) bool
}

func (m *Mask) predicatePosition(p Predicate) (int, bool) {
	return slices.BinarySearchFunc(m.Predicates, p, func(a, b Predicate) int { return strings.Compare(a.Name, b.Name) })
}

// AddPredicate selects whether a predicate holds, if the value is a string.
func (m *Mask) AddPredicate(p Predicate) {
	switch i, found := m.predicatePosition(p); {
	case found:
	case len(m.Predicates) == maxPredicates:
		m.Scalar = true
	default:
		m.Predicates = slices.Insert(m.Predicates, i, p)
	}
}

// needsText reports whether the key of a string depends on its content.
func (m *Mask) needsText() bool { return m.Scalar || len(m.Predicates) > 0 }

func (m *Mask) coversPredicates(other *Mask) bool {
	return m.Scalar || !slices.ContainsFunc(other.Predicates, func(p Predicate) bool {
		_, found := m.predicatePosition(p)
		return !found
	})
}

func (m *Mask) appendString(key []byte, text string) []byte {
	if m.All || m.Scalar || (len(m.Predicates) > 0 && (len(text) > maxTestedBytes || len(key) > maxTestedKeyBytes)) {
		return appendText(append(key, 's'), text)
	}
	key = append(key, 'p')
	for _, p := range m.Predicates {
		answer := byte('f')
		if p.Holds(text) {
			answer = 't'
		}
		key = append(key, answer)
	}
	return key
}
