package format

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// Baseline holds the findings of an earlier audit. Each matches at most one finding of a later audit.
// A failed evaluation is never matched, since it may hide any number of violations.
type Baseline struct {
	unused map[baselineKey]int
	// moved holds the findings whose namespace SetNamespaces changed. Their messages have the namespace removed.
	moved map[baselineKey]int
}

// baselineKey leaves out the file position, the version and the details, which can change while the violation
// stays the same. It has the action, so that an accepted warning does not hide a denial.
type baselineKey struct {
	constraint      finding.Constraint
	object          finding.Object
	action, message string
}

func baselineKeyOf(found finding.Finding) baselineKey {
	found.Object.Version = ""
	return baselineKey{found.Constraint, found.Object, found.Action(), found.Message}
}

var errNoFinding = errors.New("it is no finding: it needs constraint, object, enforcementAction and message")

// ReadBaseline reads findings in JSON or JSON Lines. An empty text is a baseline with none.
func ReadBaseline(in io.Reader) (*Baseline, error) {
	b := &Baseline{unused: map[baselineKey]int{}, moved: map[baselineKey]int{}}
	decoder := json.NewDecoder(bufio.NewReader(in))
	for read := 0; ; {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return b, nil
		} else if err != nil {
			return nil, fmt.Errorf("entry %d: %w", read+1, err)
		}
		for _, item := range itemsOf(value) {
			read++
			if err := b.add(item); err != nil {
				return nil, fmt.Errorf("entry %d: %w", read, err)
			}
		}
	}
}

// itemsOf unpacks a list, or a document that has one.
func itemsOf(value json.RawMessage) []json.RawMessage {
	var document struct {
		Items []json.RawMessage `json:"items"`
	}
	if (json.Unmarshal(value, &document) == nil || json.Unmarshal(value, &document.Items) == nil) && document.Items != nil {
		return document.Items
	}
	return []json.RawMessage{value}
}

func (b *Baseline) add(item json.RawMessage) error {
	var found struct {
		finding.Finding
		// Message may be empty, but not absent.
		Message *string `json:"message"`
	}
	if json.Unmarshal(item, &found) != nil || found.Constraint.Kind == "" || found.Object.Kind == "" ||
		found.EnforcementAction == "" || found.Message == nil {
		return errNoFinding
	}
	found.Finding.Message = *found.Message
	// A finding that was exempt must count again once its Exemption ends.
	if !found.Error && !found.Exempt() && found.Change != finding.Fixed {
		b.unused[baselineKeyOf(found.Finding)]++
	}
	return nil
}

// SetNamespaces gives each finding the namespace that its object would get now. A baseline may have the one that was written in the
// file, or none. Call it before Mark.
func (b *Baseline) SetNamespaces(namespaceOf func(finding.Object) string) {
	for key, count := range b.unused {
		if namespace := namespaceOf(key.object); namespace != key.object.Namespace {
			delete(b.unused, key)
			key = key.withoutNamespace()
			key.object.Namespace = namespace
			b.moved[key.withoutNamespace()] += count
		}
	}
}

func (k baselineKey) withoutNamespace() baselineKey {
	k.message = strings.ReplaceAll(k.message, k.object.Namespace, "")
	return k
}

// Mark sets Baselined on the findings that the baseline has.
func (b *Baseline) Mark(findings []finding.Finding) {
	take := func(from map[baselineKey]int, key baselineKey) bool {
		if from[key] == 0 {
			return false
		}
		from[key]--
		return true
	}
	for i, found := range findings {
		key := baselineKeyOf(found)
		findings[i].Baselined = !found.Error && (take(b.unused, key) || take(b.moved, key.withoutNamespace()))
	}
}

// Unused is how many of the baseline's findings Mark has not matched.
func (b *Baseline) Unused() (n int) {
	for _, counts := range []map[baselineKey]int{b.unused, b.moved} {
		for _, count := range counts {
			n += count
		}
	}
	return n
}
