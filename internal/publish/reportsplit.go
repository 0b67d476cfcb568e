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

// reportSplitter deals the ordered results of a namespace out to Reports, holding little of them at a time.
//
// Each Report keeps its range of places, so a change rewrites one, and no result moves but in
// a split. A Report gives up results only once their new Reports are stored, so none is ever missing.
type reportSplitter struct {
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

func newReportSplitter(stored []span, limit int, store func(from string, entries []entry) bool) *reportSplitter {
	spans := slices.SortedFunc(slices.Values(stored), func(a, b span) int { return cmp.Compare(a.from, b.from) })
	if len(spans) == 0 || spans[0].from != "" {
		spans = slices.Insert(spans, 0, span{})
	}
	return &reportSplitter{limit: limit, store: store, spans: spans}
}

func (s *reportSplitter) add(e entry) {
	for len(s.spans) > 1 && e.sortKey >= s.spans[1].from {
		s.endRange()
	}
	s.current.entries, s.current.bytes = append(s.current.entries, e), s.current.bytes+len(e.encoded)
	if s.current.bytes > s.limit && len(s.current.entries) > 1 {
		s.split()
	}
}

// split leaves both halves room to grow.
func (s *reportSplitter) split() {
	whole, first := s.current, part{from: s.current.from}
	for _, e := range whole.entries[:len(whole.entries)-1] {
		if first.bytes >= whole.bytes/2 {
			break
		}
		first.entries, first.bytes = append(first.entries, e), first.bytes+len(e.encoded)
	}
	rest := slices.Clone(whole.entries[len(first.entries):])
	s.current = part{from: rest[0].sortKey, entries: rest, bytes: whole.bytes - first.bytes}
	s.put(first, s.current.from)
}

func (s *reportSplitter) endRange() {
	var next string
	if len(s.spans) > 1 {
		next = s.spans[1].from
	}
	s.put(s.current, next)
	s.current, s.spans = part{from: next}, s.spans[1:]
}

// put takes where the next Report begins, if there is one.
func (s *reportSplitter) put(p part, next string) {
	if stored := s.spans[0]; p.from == stored.from && next != "" && stored.to >= next {
		s.shrinking = append(s.shrinking, p)
	} else if !s.store(p.from, p.entries) {
		s.failed = true
	}
}

// finish reports whether everything has been stored.
func (s *reportSplitter) finish() bool {
	for len(s.spans) > 0 {
		s.endRange()
	}
	// Results only move to later Reports.
	for _, p := range slices.Backward(s.shrinking) {
		s.failed = s.failed || !s.store(p.from, p.entries)
	}
	return !s.failed
}
