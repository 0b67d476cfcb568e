package policy

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/expansion"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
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

// addMutators adds a gap for each mutator that Gatekeeper's audit might apply to generated objects.
func (s *Set) addMutators(documents []manifest.Document) {
	const format = "mutators are not applied, so the %s objects that ExpansionTemplates generate are evaluated without its changes; " +
		"if it is not meant for them, set its spec.match.source to Original"
	for _, document := range documents {
		for _, t := range s.expansions {
			if mayMutate(document.Object, t.Child) {
				s.addExpansionGap(finding.MutatorNotApplied, document, t.Child, fmt.Sprintf(format, t.Child.Kind))
			}
		}
	}
}

func mayMutate(mutator *unstructured.Unstructured, kind object.Kind) bool {
	type target struct {
		expansion.KindProduct
		Operations []string `json:"operations"`
	}
	var spec struct {
		ApplyTo []target   `json:"applyTo"`
		Match   match.Spec `json:"match"`
	}
	if _, err := strict.Decode(mutator.Object["spec"], &spec); err != nil {
		return true
	}
	applies := func(t target) bool {
		// An audit has no operation, so Gatekeeper skips a mutator that is limited to one.
		return match.Listed(t.Operations, "CREATE") == match.Listed(t.Operations, "UPDATE") &&
			slices.Contains(t.Groups, kind.Group) && slices.Contains(t.Versions, kind.Version) && slices.Contains(t.Kinds, kind.Kind)
	}
	return coversGenerated(&match.Matcher{Spec: spec.Match}, kind) && (len(spec.ApplyTo) == 0 || slices.ContainsFunc(spec.ApplyTo, applies))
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
