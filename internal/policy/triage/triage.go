// Package triage gives findings their severity, category, remediation, owner and exemption.
//
// It works on findings that exist already, so changing an annotation or an Exemption evaluates nothing. Whether an Exemption has
// expired is decided from the time that the caller passes, so an expiry needs no timer and no stored state.
//
// When in doubt, nothing is excused: not by an invalid Exemption, not without the Namespace that an Exemption selects by,
// and never a failed evaluation.
package triage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Rules is what the policies say about findings. It is immutable. The zero value adds nothing to a finding.
type Rules struct {
	// OwnerKey is the label or annotation that names an owner, or empty.
	OwnerKey string
	Guidance map[finding.Constraint]finding.Guidance

	// exemptions is sorted by name, and includes the invalid ones.
	exemptions []*Exemption
	// byConstraint is keyed as Exemptions name constraints: the name may be empty, and the kind may be anyKind.
	byConstraint      map[finding.Constraint]*exemptionIndex
	selectsNamespaces bool
}

// WithExemptions returns the Rules with these exemptions in place of its own.
func (r Rules) WithExemptions(exemptions []*Exemption) Rules {
	r.exemptions = slices.SortedFunc(slices.Values(exemptions), func(a, b *Exemption) int { return strings.Compare(a.Name, b.Name) })
	r.byConstraint, r.selectsNamespaces = map[finding.Constraint]*exemptionIndex{}, false
	for _, e := range r.exemptions {
		if e.Err != nil {
			continue
		}
		r.selectsNamespaces = r.selectsNamespaces || e.matcher.NeedsNamespace()
		for _, c := range e.Constraints {
			r.byConstraint[c] = r.byConstraint[c].with(e)
		}
	}
	return r
}

// Exemptions returns all of them by name, including the invalid and the expired.
func (r *Rules) Exemptions() []*Exemption { return r.exemptions }

// NeedsNamespaces reports whether a finding's owner or exemption can depend on its Namespace.
func (r *Rules) NeedsNamespaces() bool { return r.OwnerKey != "" || r.selectsNamespaces }

// NextExpiry returns the first time after now at which an Exemption expires, or zero.
func (r *Rules) NextExpiry(now time.Time) (next time.Time) {
	for _, e := range r.exemptions {
		if e.Err == nil && e.ActiveAt(now) && (next.IsZero() || e.ExpiresAt.Before(next)) {
			next = e.ExpiresAt
		}
	}
	return next
}

// Marks is the part of a finding's triage that depends on its object, and not on the time.
type Marks struct {
	Owner string
	// Exemptions holds all that match, with the last to expire first.
	Exemptions []*Exemption
}

// ExemptionAt returns the Exemption that excuses the finding at a time, or nil.
func (m *Marks) ExemptionAt(now time.Time) *Exemption {
	if len(m.Exemptions) == 0 || !m.Exemptions[0].ActiveAt(now) {
		return nil
	}
	return m.Exemptions[0]
}

// Triage returns a finding's fields at a time.
func (m *Marks) Triage(guidance finding.Guidance, now time.Time) finding.Triage {
	t := finding.Triage{Guidance: guidance, Owner: m.Owner, MatchingExemptions: m.Names()}
	if e := m.ExemptionAt(now); e != nil {
		t.Exemption = &e.Exemption
	}
	return t
}

// Names returns those of the Exemptions.
func (m *Marks) Names() (names []string) {
	for _, e := range m.Exemptions {
		names = append(names, e.Name)
	}
	return names
}

// Equal needs marks from the same Rules.
func (m *Marks) Equal(other Marks) bool {
	return m.Owner == other.Owner && slices.Equal(m.Exemptions, other.Exemptions)
}

// Marker marks the findings of one constraint. It is quickest on objects in order, and is not safe for concurrent use.
type Marker struct {
	indexes []*exemptionIndex
	object  objectMetadata
}

// MarkerFor returns a Marker for a constraint.
func (r *Rules) MarkerFor(c finding.Constraint) *Marker {
	m := &Marker{}
	for _, named := range []finding.Constraint{c, {Kind: c.Kind}, {Kind: anyKind}} {
		if index := r.byConstraint[named]; index != nil {
			m.indexes = append(m.indexes, index)
		}
	}
	return m
}

// Mark takes a finding in its parts, and the object's Namespace, which is nil if it has none or that is not known.
func (m *Marker) Mark(o finding.Object, metadata finding.Metadata, result *finding.Result, namespace *Namespace) Marks {
	m.object.set(metadata)
	marks := Marks{Owner: m.object.owner}
	if namespace != nil {
		marks.Owner = cmp.Or(marks.Owner, namespace.Owner)
	}
	if result.Error {
		return marks
	}
	for _, index := range m.indexes {
		for e := range index.candidates(o, &m.object) {
			if !slices.Contains(marks.Exemptions, e) && e.matches(o, result.Generated, &m.object, namespace) {
				marks.Exemptions = append(marks.Exemptions, e)
			}
		}
	}
	slices.SortFunc(marks.Exemptions, func(a, b *Exemption) int {
		return cmp.Or(b.ExpiresAt.Compare(a.ExpiresAt), strings.Compare(a.Name, b.Name))
	})
	return marks
}

// Apply sets a finding's Triage. namespace is as for Marker.Mark.
func (r *Rules) Apply(found *finding.Finding, namespace *Namespace, now time.Time) {
	marks := r.MarkerFor(found.Constraint).Mark(found.Object, found.Metadata, &found.Result, namespace)
	found.Triage = marks.Triage(r.Guidance[found.Constraint], now)
}
