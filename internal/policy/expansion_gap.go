package policy

import (
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// expansionGap says that the generated objects of one kind are missing, or lack a mutation.
type expansionGap struct {
	finding.Problem
	// kind is incomplete if it could be any.
	kind object.Kind
}

func (s *Set) addExpansionGap(code finding.Code, document manifest.Document, kind object.Kind, err error) {
	subject := SubjectOf(document)
	if !slices.ContainsFunc(s.expansionGaps, func(gap expansionGap) bool { return gap.Subject == subject && gap.kind == kind }) {
		s.expansionGaps = append(s.expansionGaps, expansionGap{Problem: s.gap(code, document, err), kind: kind})
	}
}

func (s *Set) expansionGapsOf(match Match) (gaps []finding.Problem) {
	for _, gap := range s.expansionGaps {
		if gap.kind.Kind == "" || slices.ContainsFunc(append(s.expansions.descendants(gap.kind), gap.kind), match.coversGenerated) {
			gaps = append(gaps, gap.Problem)
		}
	}
	return gaps
}

// MissesGenerated reports whether an ExpansionTemplate is broken whose objects the constraint might match.
func (c *Constraint) MissesGenerated() bool {
	return slices.ContainsFunc(c.ExpansionGaps, func(gap finding.Problem) bool { return gap.Code == finding.ExpansionInvalid })
}
