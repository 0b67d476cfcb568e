package publish

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/kube/writer"
)

const (
	// partBytes is the most results in one Report: a third of what etcd takes.
	partBytes = 512 << 10
	// partSumBytes is how much of a digest names a Report.
	partSumBytes = 8
	// spanAnnotation holds a Report's span.
	spanAnnotation = "shardkeeper.io/span"
)

// partName is that of the Report which begins at a place.
func partName(from string) string {
	if from == "" {
		return writer.Manager
	}
	sum := sha256.Sum256([]byte(from))
	return fmt.Sprintf("%s-%x", writer.Manager, sum[:partSumBytes])
}

// isPartName tells our Reports from copies that kept their label.
func isPartName(name string) bool {
	suffix, hasPrefix := strings.CutPrefix(name, writer.Manager+"-")
	sum, err := hex.DecodeString(suffix)
	return name == writer.Manager || (hasPrefix && err == nil && len(sum) == partSumBytes)
}

// span is the places that a stored Report covers: from its bound to its last result.
type span struct{ from, to string }

func (s span) String() string {
	return base64.RawURLEncoding.EncodeToString([]byte(s.from)) + "." + base64.RawURLEncoding.EncodeToString([]byte(s.to))
}

func parseSpan(annotation string) span {
	first, second, _ := strings.Cut(annotation, ".")
	from, _ := base64.RawURLEncoding.DecodeString(first)
	to, _ := base64.RawURLEncoding.DecodeString(second)
	return span{from: string(from), to: string(to)}
}

// divider deals the ordered results of a namespace out to Reports, holding little of them at a time.
//
// Each Report keeps its range of places, so a change rewrites one, and no result moves but in
// a split. A Report gives up results only once their new Reports are stored, so none is ever missing.
type divider struct {
	limit int
	// store gets no entries for a Report that should go. It reports whether it has succeeded.
	store func(from string, entries []entry) bool
	// spans holds the Report whose range is being read, and those after it.
	spans []span

	current part
	// shrinking holds the Reports that wait for the others.
	shrinking []part
	failed    bool
}

type part struct {
	from    string
	entries []entry
	bytes   int
}

func newDivider(stored []span, limit int, store func(from string, entries []entry) bool) *divider {
	spans := slices.SortedFunc(slices.Values(stored), func(a, b span) int { return cmp.Compare(a.from, b.from) })
	if len(spans) == 0 || spans[0].from != "" {
		spans = slices.Insert(spans, 0, span{})
	}
	return &divider{limit: limit, store: store, spans: spans}
}

func (d *divider) add(e entry) {
	for len(d.spans) > 1 && e.place >= d.spans[1].from {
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
	d.put(first, d.current.from)
}

func (d *divider) endRange() {
	var next string
	if len(d.spans) > 1 {
		next = d.spans[1].from
	}
	d.put(d.current, next)
	d.current, d.spans = part{from: next}, d.spans[1:]
}

// put takes where the next Report begins, if there is one.
func (d *divider) put(p part, next string) {
	if stored := d.spans[0]; p.from == stored.from && next != "" && stored.to >= next {
		d.shrinking = append(d.shrinking, p)
	} else if !d.store(p.from, p.entries) {
		d.failed = true
	}
}

// finish reports whether everything has been stored.
func (d *divider) finish() bool {
	for len(d.spans) > 0 {
		d.endRange()
	}
	// Results only move to later Reports.
	for _, p := range slices.Backward(d.shrinking) {
		d.failed = d.failed || !d.store(p.from, p.entries)
	}
	return !d.failed
}
