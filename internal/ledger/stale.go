package ledger

import (
	"context"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// storedResult is one result in a record.
type storedResult struct {
	finding.Result
	// Stale marks a violation that an earlier evaluation found, and that the latest could not check.
	Stale bool `json:"stale,omitempty"`
}

// resultsToStore adds the earlier violations to a record that keeps them. Reading them before the commit
// is safe: only the claim's holder can change them, and keeping them twice gives the same.
func (s *Session) resultsToStore(ctx context.Context, kind object.Kind, key object.Key, record finding.Record) ([]storedResult, error) {
	results := make([]storedResult, len(record.Results))
	for i, result := range record.Results {
		results[i].Result = result
	}
	if !record.KeepsEarlier {
		return results, nil
	}
	one, member := s.ledger.recordScan(s.incarnation, kind), "["+encodeKey(key)+separator+record.Constraint
	one.from, one.to = member, member
	var stored string
	err := s.ledger.walk(ctx, one, func(_, value string) bool {
		stored = value
		return false
	})
	if err != nil || stored == "" {
		return results, err
	}
	earlier, err := decodeRecord(kind.GroupKind(), key, stored)
	for _, found := range earlier {
		confirmed := slices.ContainsFunc(record.Results, func(r finding.Result) bool {
			return r.Message == found.Message && slices.Equal(r.Details, found.Details)
		})
		if !found.Error && !confirmed {
			results = append(results, storedResult{Result: found.Result, Stale: true})
		}
	}
	return results, err
}
