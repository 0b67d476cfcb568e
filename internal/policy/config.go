package policy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	// DefaultNamespace is where Gatekeeper installs itself unless it is told otherwise.
	DefaultNamespace = "gatekeeper-system"
	// ConfigName is the name of the one Config that Gatekeeper reads.
	ConfigName = "config"

	syncAnnotation = "metadata.gatekeeper.sh/requires-sync-data"
)

// SyncEntry is one entry of a sync list.
type SyncEntry struct {
	Kind object.Kind
	// Source names the Config or SyncSet.
	Source finding.Subject
}

type configSpec struct {
	Match []struct {
		ExcludedNamespaces Globs    `json:"excludedNamespaces"`
		Processes          []string `json:"processes"`
	} `json:"match"`
	Sync struct {
		SyncOnly []object.Kind `json:"syncOnly"`
	} `json:"sync"`
	Validation json.RawMessage `json:"validation"`
	Readiness  json.RawMessage `json:"readiness"`
}

// addConfigs obeys the Config named config in Gatekeeper's namespace. Where that namespace is not given, a single
// one counts wherever it is: whoever gave these documents has chosen it.
func (s *Set) addConfigs(documents []manifest.Document, given string) {
	namespace := cmp.Or(given, DefaultNamespace)
	// A file may leave the namespace to kubectl's --namespace.
	counts := func(d manifest.Document) bool {
		return d.Object.GetName() == ConfigName && cmp.Or(d.Object.GetNamespace(), namespace) == namespace
	}
	named := slices.DeleteFunc(slices.Clone(documents), func(d manifest.Document) bool { return d.Object.GetName() != ConfigName })
	if given == "" && len(named) == 1 {
		namespace = cmp.Or(named[0].Object.GetNamespace(), namespace)
	}
	undecided := given == "" && !slices.ContainsFunc(named, counts)
	for _, document := range documents {
		switch {
		case counts(document):
			if s.addConfig(document); given == "" && namespace != DefaultNamespace {
				s.note(finding.PolicyWarning, document, fmt.Sprintf("it counts, since Gatekeeper's namespace is taken to be %s (--gatekeeper-namespace)", namespace))
			}
		case undecided && document.Object.GetName() == ConfigName:
			s.gap(finding.PolicyIgnored, document, errors.New("ignored: several namespaces have a Config; name Gatekeeper's with --gatekeeper-namespace"))
			s.SyncIncomplete = true
		default:
			s.note(finding.PolicyIgnored, document, fmt.Sprintf("ignored: only the Config named config in the namespace %s counts (--gatekeeper-namespace)", namespace))
		}
	}
}

func (s *Set) addConfig(document manifest.Document) {
	var spec configSpec
	if !s.decodeSpec(document, &spec) {
		return
	}
	for i, entry := range spec.Match {
		if err := entry.ExcludedNamespaces.validate(fmt.Sprintf("spec.match[%d].excludedNamespaces", i)); err != nil {
			s.gap(finding.PolicyInvalid, document, err)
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

func (s *Set) decodeSpec(document manifest.Document, spec any) bool {
	unknown, err := decode(document.Object.Object["spec"], spec)
	if problem := cmp.Or(err, unknown); problem != nil {
		s.gap(finding.PolicyInvalid, document, fmt.Errorf("spec: %w", problem))
		s.SyncIncomplete = true
	}
	return err == nil
}

func (s *Set) addSynced(document manifest.Document, kinds []object.Kind) {
	for i, kind := range kinds {
		if slices.Contains(kinds[:i], kind) {
			s.note(finding.PolicyWarning, document, fmt.Sprintf("it lists %s more than once", kind))
		} else {
			s.Synced = append(s.Synced, SyncEntry{Kind: kind, Source: SubjectOf(document)})
		}
	}
}

// declaredKinds parses the requires-sync-data annotation.
func declaredKinds(annotation string) ([][]object.Kind, error) {
	if annotation = strings.Trim(annotation, "\"\r\n "); annotation == "" {
		return nil, nil
	}
	var requirements [][]kindProduct
	if err := json.Unmarshal([]byte(annotation), &requirements); err != nil {
		return nil, err
	}
	declared := make([][]object.Kind, len(requirements))
	for i, clauses := range requirements {
		for _, clause := range clauses {
			declared[i] = append(declared[i], clause.all()...)
		}
	}
	return declared, nil
}
