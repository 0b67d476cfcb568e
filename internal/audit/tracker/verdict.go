package tracker

import (
	"slices"
	"unique"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/policy/externaldata"
)

// ruleResult is the result of evaluating one object under one rule.
type ruleResult struct {
	finding.Record
	reads   policy.Dependencies
	matched bool
	// session is nil unless the constraint calls providers.
	session *externaldata.Session
}

// verdict is what the Tracker keeps of a ruleResult. There is one for each stored record, so it is kept to 32 bytes.
type verdict struct {
	key unique.Handle[string]
	// fingerprint is zero if there were no results.
	fingerprint fingerprint
	// reads is nil if the constraint read only the object.
	reads *policy.Dependencies
}

// fingerprint is the first 16 characters (96 bits) of a record's digest.
type fingerprint [16]byte

func fingerprintOf(digest string) (f fingerprint) {
	copy(f[:], digest)
	return f
}

func newVerdict(constraint, digest string, reads policy.Dependencies) verdict {
	v := verdict{key: unique.Make(constraint), fingerprint: fingerprintOf(digest)}
	if reads.Any() {
		v.reads = new(reads)
	}
	return v
}

func (v verdict) constraint() string { return v.key.Value() }

func (v verdict) hasResults() bool { return v.fingerprint != fingerprint{} }

// replaceVerdicts applies new results to an entry, and drops the verdicts that no longer apply. It returns the changed records.
func (t *Tracker) replaceVerdicts(e *entry, results []ruleResult) (records []finding.Record) {
	earlier := make(map[string]verdict, len(e.verdicts))
	for _, v := range e.verdicts {
		earlier[v.constraint()] = v
	}
	var verdicts []verdict
	for _, result := range results {
		old := earlier[result.Constraint]
		delete(earlier, result.Constraint)
		t.removeDependencies(e, old)
		if fingerprintOf(result.Digest) != old.fingerprint {
			result.KeepsEarlier = result.KeepsEarlier && old.hasResults()
			records = append(records, result.Record)
		}
		if result.Digest != "" || result.reads.Any() {
			v := newVerdict(result.Constraint, result.Digest, result.reads)
			t.addDependencies(e, v)
			verdicts = append(verdicts, v)
		}
	}
	excluded := t.excluded(e)
	for constraint, v := range earlier {
		if e.digest != "" && t.applies(constraint, excluded) {
			verdicts = append(verdicts, v)
			continue
		}
		t.removeDependencies(e, v)
		if v.hasResults() {
			records = append(records, finding.Record{Constraint: constraint})
		}
	}
	// Clone drops the spare capacity that append has left.
	e.verdicts = slices.Clone(verdicts)
	return records
}
