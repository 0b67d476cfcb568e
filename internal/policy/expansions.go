package policy

import (
	"cmp"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
)

// expansionGap says that the generated objects of one kind are missing, or lack a mutation.
type expansionGap struct {
	finding.Problem
	// kind has an empty Kind if it is unknown. The gap then concerns every constraint.
	kind object.Kind
}

// addExpansions keeps the ExpansionTemplates that are valid and in no cycle, in the same order in every process.
func (s *Set) addExpansions(documents []manifest.Document, options Options) {
	if !options.EnableExpansion {
		documents = nil
	}
	var valid expansion.Templates
	byName := map[string]manifest.Document{}
	for _, document := range documents {
		t, err := expansion.Parse(document.Object)
		if err != nil {
			s.addExpansionGap(finding.ExpansionInvalid, document, t.Child, "nothing is generated: "+err.Error())
			continue
		}
		valid = append(valid, t)
		byName[t.Name] = document
	}
	slices.SortFunc(valid, func(a, b expansion.Template) int { return cmp.Compare(a.Name, b.Name) })
	for _, t := range valid {
		if valid.LeadsTo(t.Child, t.AppliesTo) {
			s.addExpansionGap(finding.ExpansionInvalid, byName[t.Name], t.Child,
				"nothing is generated: it is part of a cycle of ExpansionTemplates")
		} else {
			s.expansions = append(s.expansions, t)
		}
	}
	if options.ExpandWorkloads {
		s.expansions = s.expansions.WithWorkloads()
	}
}

func (s *Set) addExpansionGap(code finding.Code, document manifest.Document, kind object.Kind, message string) {
	subject := SubjectOf(document)
	if !slices.ContainsFunc(s.expansionGaps, func(gap expansionGap) bool { return gap.Subject == subject && gap.kind == kind }) {
		s.expansionGaps = append(s.expansionGaps, expansionGap{Problem: s.gap(code, document, "%s", message), kind: kind})
	}
}

func (s *Set) expansionGapsOf(c *Constraint) (gaps []finding.Problem) {
	for _, gap := range s.expansionGaps {
		if gap.kind.Kind == "" || s.expansions.LeadsTo(gap.kind, c.coversGenerated) {
			gaps = append(gaps, gap.Problem)
		}
	}
	return gaps
}

// MissesGenerated reports whether the constraint might match the objects of a broken ExpansionTemplate.
func (c *Constraint) MissesGenerated() bool {
	return slices.ContainsFunc(c.ExpansionGaps, func(gap finding.Problem) bool { return gap.Code == finding.ExpansionInvalid })
}
