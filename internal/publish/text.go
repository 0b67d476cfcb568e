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
	// messageBytes is Gatekeeper's limit, in a status, a log line and an Event alike.
	messageBytes = 256
	// A status names this many gaps, with this much of each.
	maxGaps, gapBytes = 10, 1024
)

// truncate shortens a text to at most limit bytes, between two characters.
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

// findingID stays the same for as long as an object, a message and its details do.
type findingID uint64

// findingIDs returns the IDs of one record's findings. owner stands for their constraint.
func findingIDs(owner string, findings []finding.Finding) []findingID {
	ids := make([]findingID, 0, len(findings))
	for _, f := range findings {
		o := f.Object
		sum := sha256.Sum256([]byte(strings.Join([]string{owner, o.Group, o.Kind, o.Namespace, o.Name, f.Message, string(f.Details)}, "\x00")))
		id := findingID(binary.BigEndian.Uint64(sum[:]))
		// CEL may say the same thing twice, which is two findings.
		for slices.Contains(ids, id) {
			id++
		}
		ids = append(ids, id)
	}
	return ids
}
