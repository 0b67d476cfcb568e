package policy

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/policy/vap"
)

// TriageRules returns Set.Triage without compiling anything.
func TriageRules(documents []manifest.Document, options Options) triage.Rules {
	set := &Set{}
	set.addTriage(set.deduplicate(documents), options)
	return set.Triage
}

// addTriage reads the annotations and the Exemptions. Their problems are notes, since neither can hide a finding by being wrong.
func (s *Set) addTriage(documents []manifest.Document, options Options) {
	guidance, mistaken := map[finding.Subject]finding.Guidance{}, map[finding.Subject]bool{}
	for _, d := range documents {
		if role := roleOfDocument(d); role.IsConstraint() || role == RoleTemplate || role == RoleAdmissionPolicy {
			annotations, _, _ := unstructured.NestedNullCoercingStringMap(d.Object.Object, "metadata", "annotations")
			g, err := triage.GuidanceOf(annotations)
			if guidance[SubjectOf(d)] = g; err != nil {
				mistaken[SubjectOf(d)] = true
				s.note(finding.PolicyWarning, d, "%v", err)
			}
		}
	}
	inherit := func(c finding.Constraint, parent finding.Subject) finding.Guidance {
		inherited := guidance[parent]
		if mistaken[c.Subject()] {
			// A misspelt severity may be higher than the one that it was to replace.
			inherited.Severity = ""
		}
		return triage.Override(guidance[c.Subject()], inherited)
	}
	rules := triage.Rules{OwnerKey: options.OwnerKey, Guidance: map[finding.Constraint]finding.Guidance{}}
	var fromFlags []finding.Constraint
	for _, d := range documents {
		c := finding.Constraint{Kind: d.Object.GetKind(), Name: d.Object.GetName()}
		switch roleOfDocument(d) {
		case RoleConstraint:
			rules.Guidance[c] = inherit(c, c.TemplateSubject())
		case RoleBinding:
			policy := finding.Subject{Type: finding.SubjectObject, Kind: vap.PolicyKind, Name: vap.PolicyName(d.Object)}
			rules.Guidance[c] = inherit(c, policy)
		case RolePodSecurity:
			rules.Guidance[c], fromFlags = guidance[c.Subject()], append(fromFlags, c)
		default:
		}
	}
	var exemptions []*triage.Exemption
	constraints := slices.Collect(maps.Keys(rules.Guidance))
	for _, d := range documents {
		if roleOfDocument(d) != RoleExemption {
			continue
		}
		e := s.parseExemption(d, constraints)
		if options.ExemptionsAreAudited && e.Err == nil && len(namedBy(e, fromFlags)) > 0 {
			e.Constraints = slices.DeleteFunc(namedBy(e, constraints),
				func(c finding.Constraint) bool { return slices.Contains(fromFlags, c) })
			s.note(finding.PolicyIgnored, d,
				"it excuses nothing under --pod-security, because it is among the audited files; name its file with --policies")
		}
		exemptions = append(exemptions, e)
	}
	s.Triage = rules.WithExemptions(exemptions)
}

func namedBy(e *triage.Exemption, constraints []finding.Constraint) []finding.Constraint {
	return slices.DeleteFunc(slices.Clone(constraints), func(c finding.Constraint) bool {
		return !slices.ContainsFunc(e.Constraints, func(entry finding.Constraint) bool { return triage.Names(entry, c) })
	})
}

func (s *Set) parseExemption(document manifest.Document, constraints []finding.Constraint) *triage.Exemption {
	e := triage.ParseExemption(specOnly(document.Object))
	if e.Err != nil {
		s.note(finding.PolicyInvalid, document, "it excuses nothing: %v", e.Err)
		return e
	}
	for _, entry := range e.Constraints {
		if !slices.ContainsFunc(constraints, func(c finding.Constraint) bool { return triage.Names(entry, c) }) {
			s.note(finding.NoMatch, document, "it names %s, and there is no such constraint", strings.TrimSuffix(entry.String(), "/"))
		}
	}
	return e
}

// withoutAnnotations returns the part of a policy that verdicts can depend on, if its code cannot read its metadata.
// Versions are made from that, so that editing a severity or a description evaluates nothing again.
func withoutAnnotations(policy *unstructured.Unstructured) *unstructured.Unstructured {
	stripped, sync := specOnly(policy), policy.GetAnnotations()[syncAnnotation]
	stripped.SetAnnotations(nil)
	if sync != "" {
		stripped.SetAnnotations(map[string]string{syncAnnotation: sync})
	}
	return stripped
}
