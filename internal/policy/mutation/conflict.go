package mutation

import "fmt"

// valueType is what a location implies about a value on its way, or at its end.
type valueType string

const (
	anyType valueType = ""
	// externalType is any type that has nothing within it.
	externalType valueType = "a value from a provider"
	mapType      valueType = "a map"
	listType     valueType = "a list with keys"
	setType      valueType = "a set"
	imageType    valueType = "a string"
)

// Conflicts returns the reason for each valid mutator that Gatekeeper does not apply at all, to any kind, because it
// disagrees with another about the type of a field or the key of a list.
func Conflicts(mutators []*Mutator) map[*Mutator]error {
	conflicts := map[*Mutator]error{}
	for _, m := range mutators {
		for _, other := range mutators {
			if why := m.disagreement(other); why != "" && m.sharesBinding(other) {
				conflicts[m] = fmt.Errorf("it conflicts with %s: %s", other, why)
				break
			}
		}
	}
	return conflicts
}

func (m *Mutator) sharesBinding(other *Mutator) bool {
	for b := range m.bindings {
		if other.bindings[b] {
			return true
		}
	}
	return false
}

// disagreement follows both locations for as long as they name the same values. The keys of elements do not count.
func (m *Mutator) disagreement(other *Mutator) string {
	for i := range min(len(m.location), len(other.location)) {
		if ours, theirs := m.location[i], other.location[i]; ours.field != theirs.field {
			if ours.inList {
				return fmt.Sprintf("they take the key of %s to be %s and %s", m.location[:i], ours.field, theirs.field)
			}
			break
		}
		if ours, theirs := m.typeAt(i), other.typeAt(i); ours.contradicts(theirs) || theirs.contradicts(ours) {
			return fmt.Sprintf("they take %s to be %s and %s", m.location[:i+1], ours, theirs)
		}
	}
	return ""
}

func (m *Mutator) typeAt(depth int) valueType {
	switch {
	case depth == len(m.location)-1:
		return m.leaf
	case m.location[depth+1].inList:
		return listType
	default:
		return mapType
	}
}

// contradicts must be asked both ways round.
func (t valueType) contradicts(other valueType) bool {
	switch {
	case t == anyType || other == anyType || other == externalType:
		return false
	case t == externalType:
		return other == mapType || other == listType
	default:
		return t != other
	}
}
