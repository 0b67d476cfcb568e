package audit

import (
	"unique"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy"
)

// ruleResult is what one constraint has just made of an object.
type ruleResult struct {
	finding.Record
	reads   policy.Reads
	matched bool
}

// verdict is what is remembered of an outcome. There is one for each stored record,
// so it takes only 32 bytes, besides its reads.
type verdict struct {
	key unique.Handle[string]
	// fingerprint is zero without results.
	fingerprint fingerprint
	// reads is nil if only the object was read.
	reads *policy.Reads
}

// fingerprint is the first 96 bits of a record's digest.
type fingerprint [16]byte

func fingerprintOf(digest string) (f fingerprint) {
	copy(f[:], digest)
	return f
}

func newVerdict(constraint, digest string, reads policy.Reads) verdict {
	v := verdict{key: unique.Make(constraint), fingerprint: fingerprintOf(digest)}
	if reads.Any() {
		v.reads = new(reads)
	}
	return v
}

func (v verdict) constraint() string { return v.key.Value() }

func (v verdict) hasResults() bool { return v.fingerprint != fingerprint{} }
