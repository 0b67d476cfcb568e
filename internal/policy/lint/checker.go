package lint

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// These limits bound the work and the notes of one check.
const (
	maxNotes    = 10
	maxMistakes = 50
	// maxFailures is how many of the paths of one Access are considered for its note.
	maxFailures = 8
)

// Checker turns mistakes into notes, which name an Access's or an Argument's position. It is not safe for concurrent use.
type Checker struct{ kinds *kindShapes }

// NewChecker takes nil to know only Kubernetes' own kinds.
func NewChecker(custom SchemaSource) *Checker { return &Checker{kinds: newKindShapes(custom)} }

// Template returns the mistakes that hold for any kind and any parameters. declared is the schema of the parameters, or nil.
func (c *Checker) Template(code *Code, declared *apiextensionsv1.JSONSchemaProps) []string {
	notes := code.invalidConstants()
	for _, m := range code.mistakes(c.kinds.inputs(code.Language, c.kinds.anyKind(), shapeOfParameters(declared))) {
		notes = append(notes, m.String()+m.advice(code.Language))
	}
	return limited(notes)
}

// Parameters returns the mistakes in a constraint's parameters, which are decoded JSON, that the template's schema lets through.
func (c *Checker) Parameters(code *Code, declared *apiextensionsv1.JSONSchemaProps, given any) []string {
	notes, parameters := code.invalidParameters(given), shapeOfParameters(declared)
	for _, m := range code.mistakes(c.kinds.inputs(code.Language, nil, parameters.including(given))) {
		rest, isParameter := m.path.below(code.Language.parameters())
		meant, _ := suggest(m.inputs, m.path).below(code.Language.parameters())
		// If the schema declares the similar name, Template has reported it.
		if isParameter && m.parent.open && parameters.has(rest) && !parameters.declares(meant) {
			notes = append(notes, fmt.Sprintf("it sets spec.parameters.%s, which is never read, while its template reads %s: see %s",
				meant, m.path, m.position))
		}
	}
	return limited(notes)
}

// ParameterKind returns the fields that an admission policy reads of its parameter objects, and that their kind lacks.
func (c *Checker) ParameterKind(code *Code, kind schema.GroupKind) (notes []string) {
	var inputs []*shape
	for _, version := range c.kinds.versionsOf(kind) {
		inputs = append(inputs, c.kinds.inputs(code.Language, nil, version))
	}
	for _, m := range code.mistakes(inputs...) {
		notes = append(notes, fmt.Sprintf("%s in a %s%s", m, kind.Kind, m.advice(code.Language)))
	}
	return limited(notes)
}

// shapeOfParameters takes nil for a template that declares none, whose constraints can then have none.
func shapeOfParameters(declared *apiextensionsv1.JSONSchemaProps) *shape {
	if declared == nil {
		return recordOf(nil)
	}
	return shapeOfSchema(declared)
}

// declares reports whether the last step of a path is a named field.
func (s *shape) declares(path Path) bool {
	if len(path) == 0 {
		return false
	}
	parent, _ := s.follow(path[:len(path)-1])
	_, declared := parent.step(path.last())
	return parent != nil && declared
}

func limited(notes []string) (kept []string) {
	for _, note := range notes {
		if len(kept) == maxNotes {
			return append(kept, fmt.Sprintf("there are more such mistakes; only the first %d are listed", maxNotes))
		} else if !slices.Contains(kept, note) {
			kept = append(kept, note)
		}
	}
	return kept
}

// mistake is an Access that can never succeed.
type mistake struct {
	// access is its index in Code.Accesses.
	access   int
	position string
	// path leads through inputs as far as parent, which lacks its last step.
	path           Path
	inputs, parent *shape
}

func (m mistake) String() string {
	if m.path.last() == AnyMember {
		return fmt.Sprintf("%s: it iterates over %s, which is neither a list nor a map", m.position, m.path[:len(m.path)-1])
	}
	return fmt.Sprintf("%s: it reads %s, which does not exist", m.position, m.path)
}

// advice follows String.
func (m mistake) advice(language Language) (text string) {
	above := m.path[:len(m.path)-1]
	switch _, isParameter := m.path.below(language.parameters()); {
	case m.path.last() == AnyMember:
		return ""
	case m.parent.form == list:
		text = fmt.Sprintf(": %s is a list", above)
	case m.parent.form == scalar:
		return fmt.Sprintf(": %s has no fields", above)
	case isParameter && language != AdmissionCEL:
		text = " in the template's schema"
	}
	if meant := suggest(m.inputs, m.path); meant != nil {
		text += fmt.Sprintf("; the nearest valid name is %s", meant)
	}
	return text
}

// mistakes returns the accesses that succeed on none of some shapes of the inputs. Those below a mistake are left out.
func (c *Code) mistakes(inputs ...*shape) (found []mistake) {
	// used holds the names that the code selects with success somewhere.
	used := map[string]bool{}
	for i, access := range c.Accesses {
		if failed, succeeds := c.check(access, inputs); succeeds {
			used[access.Paths[0].last()] = true
		} else if len(failed) > 0 && len(found) < maxMistakes {
			m := failed[max(slices.IndexFunc(failed, mistake.isMisspelt), 0)]
			m.access = i
			found = append(found, m)
		}
	}
	return slices.DeleteFunc(found, func(m mistake) bool { return c.Accesses[m.access].Indirect && used[m.path.last()] })
}

// check returns the paths that fail at their last step, unless one succeeds.
func (c *Code) check(access Access, inputs []*shape) (failed []mistake, succeeds bool) {
	for _, root := range inputs {
		for _, path := range access.Paths {
			parent, reached := root.follow(path[:len(path)-1])
			if !reached {
				continue
			}
			if _, declared := parent.step(path.last()); access.Elsewhere || declared || (access.OrItem && parent.form == list) ||
				(parent.open && !c.misspells(parent, path)) {
				return nil, true
			}
			if len(failed) < maxFailures {
				failed = append(failed, mistake{position: access.Position, path: path, inputs: root, parent: parent})
			}
		}
	}
	return failed, false
}

func (m mistake) isMisspelt() bool {
	_, misspelt := m.parent.nearestField(m.path.last())
	return misspelt
}

// misspells reports whether a field that an open record does not name looks like one that it does, and that is never read.
func (c *Code) misspells(parent *shape, path Path) bool {
	nearest, misspelt := parent.nearestField(path.last())
	return misspelt && !slices.ContainsFunc(c.Accesses, func(other Access) bool { return other.Paths[0].last() == nearest })
}
