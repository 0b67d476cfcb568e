package triage

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
)

// exemptionIndex files each Exemption under one exact value that it requires, so that a finding is not compared with all of them.
type exemptionIndex struct {
	byName, byNamespace map[string][]*Exemption
	byLabel             map[label][]*Exemption
	others              []*Exemption
}

type label struct{ key, value string }

// with adds an Exemption to an index, which may be nil.
func (x *exemptionIndex) with(e *Exemption) *exemptionIndex {
	if x == nil {
		x = &exemptionIndex{byName: map[string][]*Exemption{}, byNamespace: map[string][]*Exemption{}, byLabel: map[label][]*Exemption{}}
	}
	isPattern := func(g match.Glob) bool { return strings.Contains(string(g), "*") }
	switch spec := e.matcher.Spec; {
	case spec.Name != "" && !isPattern(spec.Name):
		x.byName[string(spec.Name)] = append(x.byName[string(spec.Name)], e)
	case len(spec.Namespaces) > 0 && !slices.ContainsFunc(spec.Namespaces, isPattern):
		for _, namespace := range spec.Namespaces {
			x.byNamespace[string(namespace)] = append(x.byNamespace[string(namespace)], e)
		}
	case spec.LabelSelector != nil && len(spec.LabelSelector.MatchLabels) > 0:
		key := slices.Min(slices.Collect(maps.Keys(spec.LabelSelector.MatchLabels)))
		required := label{key, spec.LabelSelector.MatchLabels[key]}
		x.byLabel[required] = append(x.byLabel[required], e)
	default:
		x.others = append(x.others, e)
	}
	return x
}

// candidates yields every Exemption that may match an object.
func (x *exemptionIndex) candidates(o finding.Object, metadata *objectMetadata) iter.Seq[*Exemption] {
	return func(yield func(*Exemption) bool) {
		lists := append(make([][]*Exemption, 0, 8), x.others, x.byName[o.Name], x.byNamespace[o.Scope()])
		if len(x.byLabel) > 0 {
			for key, value := range metadata.labels() {
				if list := x.byLabel[label{key, value}]; list != nil {
					lists = append(lists, list)
				}
			}
		}
		for _, list := range lists {
			for _, e := range list {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// objectMetadata decodes a finding's Metadata only when it differs from the last, and its labels only if they are used.
type objectMetadata struct {
	encoded finding.Metadata
	owner   string
	decoded map[string]string
}

func (m *objectMetadata) set(encoded finding.Metadata) {
	if encoded != m.encoded {
		*m = objectMetadata{encoded: encoded, owner: encoded.Owner()}
	}
}

func (m *objectMetadata) labels() map[string]string {
	if m.decoded == nil {
		m.decoded = m.encoded.Labels()
	}
	return m.decoded
}
