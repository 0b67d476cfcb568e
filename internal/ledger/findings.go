package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// minPageSize keeps a caller that filters from asking for a few records again and again.
const minPageSize = 32

// MaxPageSize is the Expect of a caller that reads to the end.
const MaxPageSize = scanEntries

// FindingsQuery picks records on one kind.
type FindingsQuery struct {
	Incarnation string
	Kind        schema.GroupKind
	// Constraint is a key. It and Namespace are empty to select all.
	Constraint, Namespace string
	// From is the Position of the first record to read, or empty.
	From string
	// PageSize is about how many records the caller will read.
	PageSize int
}

// StoredRecord is one record as it is read. Its findings lack their constraint's name.
type StoredRecord struct {
	// Constraint is the constraint's key.
	Constraint string
	Findings   []finding.Finding
	Position   string
}

// Findings calls visit with each selected record until it returns false, by
// namespace and name. Each page is read at one moment.
func (l *Ledger) Findings(ctx context.Context, selection FindingsQuery, visit func(StoredRecord) bool) error {
	keys := l.keys.findings(selection.Kind)
	s := scan{
		incarnation: selection.Incarnation, hash: keys[0], index: keys[1], lexRange: namespaceRange(selection.Namespace),
		constraint: selection.Constraint, pageSize: min(max(selection.PageSize, minPageSize), scanEntries),
	}
	if s.constraint != "" {
		s.index = l.keys.constraintIndex(selection.Kind, s.constraint)
	}
	if from := "[" + selection.From; selection.From != "" && (s.from == "-" || from > s.from) {
		s.from = from
	}
	var damaged error
	err := l.walk(ctx, s, func(member, value string) bool {
		key, constraint := decodeRecordKey(member)
		if s.constraint != "" {
			key, constraint = decodeKey(member), s.constraint
		}
		stored := StoredRecord{Constraint: constraint, Position: member}
		stored.Findings, damaged = decodeRecord(selection.Kind, key, value)
		return damaged == nil && visit(stored)
	})
	if damaged != nil {
		return damaged
	}
	return err
}

func decodeRecord(kind schema.GroupKind, key object.Key, value string) ([]finding.Finding, error) {
	lines := reply(strings.SplitN(value, "\n", 5))
	_, times, _, version := lines.text(), reply(strings.Fields(lines.text())), lines.text(), lines.text()
	var results []storedResult
	if err := json.Unmarshal([]byte(lines.text()), &results); err != nil {
		return nil, fmt.Errorf("the ledger's record on %s %s is damaged: %w", kind, key, err)
	}
	findings := make([]finding.Finding, len(results))
	for i, result := range results {
		findings[i] = finding.Finding{
			Object:    finding.Object{Group: kind.Group, Version: version, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name},
			Result:    result.Result,
			Stale:     result.Stale,
			FirstSeen: times.time(),
		}
	}
	return findings, nil
}
