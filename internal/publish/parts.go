package publish

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"

	"github.com/shardkeeper/shardkeeper/internal/writer"
)

const (
	// partBytes is the most results in one Report: a third of what etcd takes.
	partBytes = 512 << 10
	// fromAnnotation holds the first place of a Report that is not its namespace's first.
	fromAnnotation = "shardkeeper.io/from"
)

func encodePlace(place string) string { return base64.RawURLEncoding.EncodeToString([]byte(place)) }

func decodePlace(annotation string) string {
	place, _ := base64.RawURLEncoding.DecodeString(annotation)
	return string(place)
}

// partName is that of the Report which begins at a place.
func partName(from string) string {
	if from == "" {
		return writer.Manager
	}
	sum := sha256.Sum256([]byte(from))
	return fmt.Sprintf("%s-%x", writer.Manager, sum[:8])
}

// divider deals the ordered results of a namespace out to Reports, holding little of them at a time.
//
// Each Report keeps the range of places that it has, so a change rewrites one, and no result moves
// but in a split. Then the new Reports are stored first, so that no result is ever missing.
type divider struct {
	// bounds holds the places at which later Reports begin, in order.
	bounds []string
	limit  int
	// store gets no entries for a Report that should go. It reports whether it has succeeded.
	store func(from string, entries []entry) bool

	// head is the Report that is being split, if one is.
	head, current part
	// splitFailed means that the head must keep all that it has.
	splitFailed, failed bool
}

type part struct {
	from    string
	entries []entry
	bytes   int
}

func (d *divider) add(e entry) {
	for len(d.bounds) > 0 && e.place >= d.bounds[0] {
		d.endRange()
	}
	d.current.entries, d.current.bytes = append(d.current.entries, e), d.current.bytes+len(e.encoded)
	if d.current.bytes > d.limit && len(d.current.entries) > 1 {
		d.split()
	}
}

// split leaves both halves room to grow.
func (d *divider) split() {
	whole, first := d.current, part{from: d.current.from}
	for _, e := range whole.entries[:len(whole.entries)-1] {
		if first.bytes >= whole.bytes/2 {
			break
		}
		first.entries, first.bytes = append(first.entries, e), first.bytes+len(e.encoded)
	}
	rest := slices.Clone(whole.entries[len(first.entries):])
	d.current = part{from: rest[0].place, entries: rest, bytes: whole.bytes - first.bytes}
	if d.head.entries == nil {
		d.head = first
	} else {
		d.splitFailed = !d.store(first.from, first.entries) || d.splitFailed
	}
}

func (d *divider) endRange() {
	stored := d.store(d.current.from, d.current.entries) && !d.splitFailed
	if stored && d.head.entries != nil {
		stored = d.store(d.head.from, d.head.entries)
	}
	d.failed, d.splitFailed, d.head, d.current = d.failed || !stored, false, part{}, part{}
	if len(d.bounds) > 0 {
		d.current.from, d.bounds = d.bounds[0], d.bounds[1:]
	}
}

// finish reports whether everything has been stored.
func (d *divider) finish() bool {
	for range len(d.bounds) + 1 {
		d.endRange()
	}
	return !d.failed
}
