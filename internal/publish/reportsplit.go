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
	// partBytes caps the results in one Report, at a third of what etcd accepts.
	partBytes = 512 << 10
	// partSumBytes is the length of the digest in a Report's name.
	partSumBytes = 8
	// spanAnnotation holds a Report's span.
	spanAnnotation = "shardkeeper.io/span"
)

// partName returns the name of the Report whose range begins at a sort key.
func partName(from string) string {
	if from == "" {
		return writer.Manager
	}
	sum := sha256.Sum256([]byte(from))
	return fmt.Sprintf("%s-%x", writer.Manager, sum[:partSumBytes])
}

// isPartName tells our Reports from users' copies that have kept our label.
func isPartName(name string) bool {
	suffix, hasPrefix := strings.CutPrefix(name, writer.Manager+"-")
	sum, err := hex.DecodeString(suffix)
	return name == writer.Manager || (hasPrefix && err == nil && len(sum) == partSumBytes)
}

// span is the range of sort keys in a stored Report: from its lower bound to its last result.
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

// reportSplitter divides the sorted results of a namespace among Reports, holding few of them in memory at a time.
//
// Each Report keeps its range of sort keys, so a change rewrites only one, and results move only when a Report is split.
// A Report gives up results only after their new Report is stored, so no result is ever missing from the cluster.
type reportSplitter struct {
	limit int
	// store writes a Report, or deletes it if there are no entries. It reports whether it succeeded.
	store func(from string, entries []entry) bool
	// spans starts with the stored Report whose range is being read.
	spans []span

	current part
	// shrinking holds the Reports that give up results, and so must be stored last.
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
	s.current.entries = append(s.current.entries, e)
	s.current.bytes += len(e.encoded)
	if s.current.bytes > s.limit && len(s.current.entries) > 1 {
		s.split()
	}
}

// split divides the current part in the middle, so that both halves have room to grow.
func (s *reportSplitter) split() {
	full, first := s.current, part{from: s.current.from}
	for _, e := range full.entries[:len(full.entries)-1] {
		if first.bytes >= full.bytes/2 {
			break
		}
		first.entries = append(first.entries, e)
		first.bytes += len(e.encoded)
	}
	rest := slices.Clone(full.entries[len(first.entries):])
	s.current = part{from: rest[0].sortKey, entries: rest, bytes: full.bytes - first.bytes}
	s.put(first, s.current.from)
}

func (s *reportSplitter) endRange() {
	var next string
	if len(s.spans) > 1 {
		next = s.spans[1].from
	}
	s.put(s.current, next)
	s.current = part{from: next}
	s.spans = s.spans[1:]
}

// put stores a part, or defers that if it gives up results. next is where the following part begins, or empty.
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
	// Results move only to later Reports, so those are stored first.
	for _, p := range slices.Backward(s.shrinking) {
		s.failed = s.failed || !s.store(p.from, p.entries)
	}
	return !s.failed
}
