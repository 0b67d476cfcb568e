package policy

import (
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// doubt is a gap in the generated objects of one kind: they are missing, or lack a mutation.
type doubt struct {
	subject string
	// kind is incomplete if it could be any.
	kind object.Kind
}

func (s *Set) doubt(document manifest.Document, kind object.Kind, err error) {
	if d := (doubt{subject: subjectOf(document), kind: kind}); !slices.Contains(s.doubts, d) {
		s.doubts = append(s.doubts, d)
		s.gap(document, err)
	}
}

// DoubtsExpansion reports whether the gaps with a subject are about generated objects
// alone, and so concern only the constraints whose Doubts name it.
func (s *Set) DoubtsExpansion(subject string) bool {
	return slices.ContainsFunc(s.doubts, func(d doubt) bool { return d.subject == subject })
}

func (s *Set) doubtsAbout(match Match) (subjects []string) {
	for _, d := range s.doubts {
		if d.kind.Kind == "" || slices.ContainsFunc(append(s.expansions.descendants(d.kind), d.kind), match.coversGenerated) {
			subjects = append(subjects, d.subject)
		}
	}
	return subjects
}

// MissesGenerated reports whether an ExpansionTemplate is broken whose objects the constraint might match.
func (c *Constraint) MissesGenerated() bool {
	return slices.ContainsFunc(c.Doubts, func(subject string) bool { return strings.HasPrefix(subject, "ExpansionTemplate/") })
}
