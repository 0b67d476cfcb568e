package search

import (
	"maps"
	"slices"
	"strconv"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
)

func filtersMarks(f api.Filter) bool { return len(f.Owners)+len(f.Exemptions) > 0 || f.Exempt != "" }

// Triage sets that of a finding which has its constraint's name.
func (s *Selection) Triage(found *finding.Finding) { s.triage.Apply(found, s.now) }

// checkTriage notes each category or owner that no finding can have.
func (s *Selection) checkTriage() {
	all := slices.Collect(maps.Values(s.triage.Guidance))
	for _, name := range s.Categories {
		if name != finding.None && !slices.ContainsFunc(all, func(g finding.Guidance) bool { return g.Category == name }) {
			s.noteNotFound(name, "no policy has this category")
		}
	}
	for _, name := range s.Owners {
		if name != finding.None && s.triage.OwnerKey == "" {
			s.noteNotFound(name, "no finding has an owner, since the pool has no --owner-key")
		}
	}
}

func (s *Selection) checkExemptions() {
	for _, name := range s.Exemptions {
		if !slices.ContainsFunc(s.triage.Exemptions(), func(e *triage.Exemption) bool { return e.Name == name }) {
			s.noteNotFound(name, "no such Exemption")
		}
	}
}

func isAmong(values []string, value string) bool {
	return len(values) == 0 || slices.Contains(values, finding.OrNone(value))
}

func (s *Selection) selectsGuidance(g finding.Guidance) bool {
	return isAmong(s.Severities, string(g.Severity)) && isAmong(s.Categories, g.Category)
}

func (s *Selection) selectsMarks(owner string, exempt bool, exemptions []string) bool {
	return isAmong(s.Owners, owner) && (s.Exempt == "" || s.Exempt == strconv.FormatBool(exempt)) &&
		(len(s.Exemptions) == 0 || slices.ContainsFunc(exemptions, func(name string) bool { return slices.Contains(s.Exemptions, name) }))
}

// SelectsTotal checks the parts of the filter that a TotalKey has.
func (s *Selection) SelectsTotal(key TotalKey) bool {
	return s.selectsNamespace(key.Namespace) && isAmong(s.Owners, key.Owner) && s.selectsConstraint(key.Constraint) &&
		s.selectsGuidance(finding.Guidance{Severity: key.Severity, Category: key.Category}) &&
		(len(s.Kinds) == 0 || s.SelectsKind(key.Place().Kind))
}
