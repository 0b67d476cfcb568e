package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/match"
	"github.com/shardkeeper/shardkeeper/internal/policy/strict"
)

const (
	// DefaultNamespace is where Gatekeeper installs itself unless it is told otherwise.
	DefaultNamespace = "gatekeeper-system"
	// ConfigName is the name of the one Config that Gatekeeper reads.
	ConfigName = "config"
)

// SyncEntry is a kind that a Config or SyncSet asks to have in the inventory.
type SyncEntry struct {
	Kind   object.Kind
	Source finding.Subject
}

type configSpec struct {
	Match []struct {
		ExcludedNamespaces match.Globs `json:"excludedNamespaces"`
		Processes          []string    `json:"processes"`
	} `json:"match"`
	Sync struct {
		SyncOnly []object.Kind `json:"syncOnly"`
	} `json:"sync"`
	Validation json.RawMessage `json:"validation"`
	Readiness  json.RawMessage `json:"readiness"`
}

// addConfigs uses the Config named config in Gatekeeper's namespace. If the user has not given
// that namespace and the documents have only one such Config, it is used whatever its namespace.
func (s *Set) addConfigs(documents []manifest.Document, given string) {
	namespace := cmp.Or(given, DefaultNamespace)
	isUsed := func(d manifest.Document) bool {
		// A file may omit the namespace, and leave it to kubectl --namespace.
		return d.Object.GetName() == ConfigName && cmp.Or(d.Object.GetNamespace(), namespace) == namespace
	}
	named := slices.DeleteFunc(slices.Clone(documents), func(d manifest.Document) bool { return d.Object.GetName() != ConfigName })
	if given == "" && len(named) == 1 {
		namespace = cmp.Or(named[0].Object.GetNamespace(), namespace)
	}
	ambiguous := given == "" && !slices.ContainsFunc(named, isUsed)
	for _, document := range documents {
		switch {
		case isUsed(document):
			s.addConfig(document)
			if given == "" && namespace != DefaultNamespace {
				s.note(finding.PolicyWarning, document,
					"it counts, since Gatekeeper's namespace is taken to be %s (--gatekeeper-namespace)", namespace)
			}
		case ambiguous && document.Object.GetName() == ConfigName:
			s.gap(finding.PolicyIgnored, document,
				"ignored: several namespaces have a Config; name Gatekeeper's with --gatekeeper-namespace")
			s.SyncIncomplete = true
		default:
			s.note(finding.PolicyIgnored, document,
				"ignored: only the Config named config in the namespace %s counts (--gatekeeper-namespace)", namespace)
		}
	}
}

func (s *Set) addConfig(document manifest.Document) {
	var spec configSpec
	if !s.decodeSpec(document, &spec) {
		return
	}
	for i, entry := range spec.Match {
		if err := entry.ExcludedNamespaces.Validate(fmt.Sprintf("spec.match[%d].excludedNamespaces", i)); err != nil {
			s.gap(finding.PolicyInvalid, document, "%v", err)
			continue
		}
		all := slices.Contains(entry.Processes, "*")
		if all || slices.Contains(entry.Processes, "audit") {
			s.AuditExcluded = append(s.AuditExcluded, entry.ExcludedNamespaces...)
		}
		if all || slices.Contains(entry.Processes, "sync") {
			s.SyncExcluded = append(s.SyncExcluded, entry.ExcludedNamespaces...)
		}
	}
	s.addSynced(document, spec.Sync.SyncOnly)
}

func (s *Set) addSyncSet(document manifest.Document) {
	var spec struct {
		Kinds []object.Kind `json:"gvks"`
	}
	if s.decodeSpec(document, &spec) {
		s.addSynced(document, spec.Kinds)
	}
}

// decodeSpec reports whether spec can be used. An unknown field is a gap, but the other fields still apply.
func (s *Set) decodeSpec(document manifest.Document, spec any) bool {
	unknown, err := strict.Decode(document.Object.Object["spec"], spec)
	if problem := cmp.Or(err, unknown); problem != nil {
		s.gap(finding.PolicyInvalid, document, "spec: %v", problem)
		s.SyncIncomplete = true
	}
	return err == nil
}

func (s *Set) addSynced(document manifest.Document, kinds []object.Kind) {
	for i, kind := range kinds {
		if slices.Contains(kinds[:i], kind) {
			s.note(finding.PolicyWarning, document, "it lists %s more than once", kind)
		} else {
			s.Synced = append(s.Synced, SyncEntry{Kind: kind, Source: SubjectOf(document)})
		}
	}
}
