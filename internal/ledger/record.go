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

// A record holds one constraint's results on one object, in five lines:
//
//	the digest of the results
//	each result's first-seen time, in milliseconds
//	each result's tag, as "class:id"
//	the object's API version
//	the results, as a JSON list of storedResult

// errorSuffix ends the class of a failed evaluation.
const errorSuffix = "!"

// storedResult is one result in a record.
type storedResult struct {
	finding.Result
	// Stale marks a violation that an earlier evaluation found, and that the latest could not check.
	Stale bool `json:"stale,omitempty"`
	// Labels holds the ObjectLabels of all results in a record, and is set only in the first.
	Labels map[string]string `json:"labels,omitempty"`
}

// resultsToStore adds the earlier violations, marked stale, if the record asks to keep them. Reading them before
// the commit is safe: only the claim's holder can change them, and keeping them twice gives the same record.
func (s *Session) resultsToStore(ctx context.Context, kind object.Kind, key object.Key, record finding.Record) ([]storedResult, error) {
	results := make([]storedResult, len(record.Results))
	for i, result := range record.Results {
		results[i].Result = result
	}
	if len(results) > 0 {
		results[0].Labels = results[0].ObjectLabels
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
			results = append(results, storedResult{Result: found.Result, Stale: true})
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
	lines := reply(strings.SplitN(value, "\n", 5))
	_, firstSeen, _, version := lines.text(), lines.text(), lines.text(), lines.text()
	times := reply(strings.Fields(firstSeen))
	var results []storedResult
	if err := json.Unmarshal([]byte(lines.text()), &results); err != nil {
		return nil, fmt.Errorf("the record on %s %s %w", kind, key, errDamaged)
	}
	findings := make([]finding.Finding, len(results))
	for i, result := range results {
		result.ObjectLabels = results[0].Labels
		findings[i] = finding.Finding{
			Object:    finding.Object{Group: kind.Group, Version: version, Kind: kind.Kind, Namespace: key.Namespace, Name: key.Name},
			Result:    result.Result,
			Stale:     result.Stale,
			FirstSeen: times.time(),
		}
	}
	return findings, nil
}
