package publish

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

const (
	// messageBytes is Gatekeeper's limit on a message in a status, a log line or an Event.
	messageBytes = 256
	// A status lists at most maxGaps gaps, of at most gapBytes each.
	maxGaps, gapBytes = 10, 1024
)

// truncate shortens a text to at most limit bytes, without splitting a character.
func truncate(text string, limit int) string {
	const ellipsis = "..."
	if len(text) <= limit {
		return text
	}
	end := limit - len(ellipsis)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + ellipsis
}

func timestamp(at time.Time) string { return at.UTC().Format(time.RFC3339) }

// findingID identifies a finding by its constraint, object, message and details.
type findingID uint64

// findingIDs returns the IDs of one constraint's findings on one object. owner identifies the constraint.
func findingIDs(owner string, findings []finding.Finding) []findingID {
	ids := make([]findingID, 0, len(findings))
	for _, f := range findings {
		o := f.Object
		parts := []string{owner, o.Group, o.Kind, o.Namespace, o.Name, f.Message, string(f.Details)}
		sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
		id := findingID(binary.BigEndian.Uint64(sum[:]))
		// Two CEL validations may give the same message, and those are two findings.
		for slices.Contains(ids, id) {
			id++
		}
		ids = append(ids, id)
	}
	return ids
}
