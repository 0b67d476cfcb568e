package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// A record holds one constraint's results on one object, in six lines:
//
//	the digest of the results
//	each result's first-seen time, in milliseconds
//	each result's tag, as "class:id"
//	the object's API version
//	the results, as a JSON list of storedResult
//	the object's finding.Metadata; a record of format 1 lacks this line

// errorSuffix ends the class of a failed evaluation.
const errorSuffix = "!"

// storedResult is one result in a record.
type storedResult struct {
	finding.Result
	// Stale marks a violation that an earlier evaluation found, and that the latest could not check.
	Stale bool `json:"stale,omitempty"`
	// Generated is that of the Result.
	Generated bool `json:"generated,omitempty"`
}

// resultsToStore adds the earlier violations, marked stale, if the record asks to keep them. Reading them before
// the commit is safe: only the claim's holder can change them, and keeping them twice gives the same record.
func (s *Session) resultsToStore(ctx context.Context, kind object.Kind, key object.Key, record finding.Record) ([]storedResult, error) {
	results := make([]storedResult, len(record.Results))
	for i, result := range record.Results {
		results[i] = storedResult{Result: result, Generated: result.Generated}
	}
	if !record.KeepsEarlier {
		return results, nil
	}
	member := "[" + encodeKey(key) + separator + record.Constraint
	one := s.ledger.newScan(s.incarnation, s.ledger.keys.findings(kind.GroupKind()), "")
	one.lexRange = lexRange{from: member, to: member}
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
			results = append(results, storedResult{Result: found.Result, Stale: true, Generated: found.Generated})
		}
	}
	return results, s.ledger.rebuildIfDamaged(ctx, s.incarnation, err)
}

// tags identifies each result by its message and details, so that it keeps its first-seen time
// when its enforcement action or the other results change.
func tags(results []storedResult) string {
	all := make([]string, len(results))
	for i, result := range results {
		class := result.EnforcementAction
		if result.Error {
			class += errorSuffix
		}
		all[i] = class + ":" + string(object.Sum([]byte(result.Message + separator + string(result.Details)))[:10])
	}
	return strings.Join(all, " ")
}

func decodeRecord(kind schema.GroupKind, key object.Key, value string) ([]finding.Finding, error) {
	lines := reply(strings.SplitN(value, "\n", 6))
	_, firstSeen, _, version := lines.text(), lines.text(), lines.text(), lines.text()
	times := reply(strings.Fields(firstSeen))
	var results []storedResult
	if err := json.Unmarshal([]byte(lines.text()), &results); err != nil {
		return nil, fmt.Errorf("the record on %s %s %w", kind, key, errDamaged)
	}
	findings, metadata := make([]finding.Finding, len(results)), finding.Metadata(lines.text())
	for i, result := range results {
		result.Metadata, result.Result.Generated = metadata, result.Generated
		findings[i] = finding.Finding{
			Object:    finding.Object{Group: kind.Group, Version: version, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name},
			Result:    result.Result,
			Stale:     result.Stale,
			FirstSeen: times.time(),
		}
	}
	return findings, nil
}
