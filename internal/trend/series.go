// Package trend keeps a pool's totals and handovers for 90 days in the ledger, so that every replica shows the same.
//
// A total is kept for each constraint, kind, namespace, action, severity, category and owner, so that a trend can be filtered
// as findings are, and shows a viewer only what they may list. A point holds the totals that differ from the point before.
// Older points are merged into later ones.
//
// In ledger.TrendStore, the field "point:ID" holds a point, as JSON in S2. The field "state" holds the leader's recorderState,
// and "starts" its starts.
package trend

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/klauspost/compress/s2"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
)

const (
	// Span is how long totals are kept.
	Span = 90 * 24 * time.Hour
	// maxEntries bounds the entries of all points together. Beyond it, points are merged more coarsely.
	maxEntries = 500_000
	// A merged point that was incomplete for minIncomplete makes the time around it incomplete too.
	minIncomplete = time.Minute
	pointPrefix   = "point:"
)

type key = unique.Handle[search.TotalKey]

// entry is what has happened under one key since the previous point.
type entry struct {
	Delta int `json:"d,omitempty"`
	// Fixes counts the violations that were fixed, and FixSeconds adds up how long each had lasted.
	Fixes      int   `json:"f,omitempty"`
	FixSeconds int64 `json:"fs,omitempty"`
}

// entries has no zero value among its values.
type entries map[key]entry

func (e entries) add(k key, more entry) {
	sum := e[k]
	if sum = (entry{sum.Delta + more.Delta, sum.Fixes + more.Fixes, sum.FixSeconds + more.FixSeconds}); sum == (entry{}) {
		delete(e, k)
	} else {
		e[k] = sum
	}
}

// point is immutable. A changed one has a new field, so that a replica needs to read each only once.
type point struct {
	field string
	pointState
	entries entries
}

type pointState struct {
	Time time.Time `json:"time"`
	// Ready is false if the ledger had no finished audit.
	Ready    bool `json:"ready"`
	Complete bool `json:"complete"`
	// Coarse means that the totals have no namespace, owner or exemption, because there were too many findings to index.
	Coarse bool `json:"coarse,omitempty"`
}

type storedPoint struct {
	pointState
	Entries []storedEntry `json:"entries"`
}

type storedEntry struct {
	search.TotalKey
	entry
}

func newPoint(state pointState, e entries) point {
	return point{field: pointPrefix + ledger.NewToken(), pointState: state, entries: e}
}

func (p point) encode() string {
	stored := storedPoint{pointState: p.pointState}
	for k, e := range p.entries {
		stored.Entries = append(stored.Entries, storedEntry{k.Value(), e})
	}
	encoded, _ := json.Marshal(stored)
	return string(s2.EncodeBetter(nil, encoded))
}

func decodePoint(field, value string) (point, error) {
	encoded, err := s2.Decode(nil, []byte(value))
	var stored storedPoint
	if err == nil {
		err = json.Unmarshal(encoded, &stored)
	}
	p := point{field: field, pointState: stored.pointState, entries: make(entries, len(stored.Entries))}
	for _, e := range stored.Entries {
		p.entries.add(unique.Make(e.TotalKey), e.entry)
	}
	return p, err
}

// series is sorted by time. It is immutable.
type series []point

func sortedByTime(points []point) series {
	slices.SortFunc(points, func(a, b point) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.field, b.field)) })
	return points
}

// totals returns those at the last point.
func (s series) totals() map[key]int {
	totals := map[key]int{}
	for _, p := range s {
		for k, e := range p.entries {
			if totals[k] += e.Delta; totals[k] == 0 {
				delete(totals, k)
			}
		}
	}
	return totals
}

// resolution is the least time between the points of some age.
func resolution(age time.Duration) time.Duration {
	switch {
	case age < 15*time.Minute:
		return time.Millisecond
	case age < 24*time.Hour:
		return 5 * time.Minute
	case age < 7*24*time.Hour:
		return time.Hour
	default:
		return 24 * time.Hour
	}
}

// thinned merges points until the series has its resolution, its span and at most limit entries, unless one point has more.
func (s series) thinned(now time.Time, limit int) series {
	for factor := time.Duration(1); ; factor *= 4 {
		thin := s.merged(now, factor)
		size := 0
		for _, p := range thin {
			size += len(p.entries)
		}
		if size <= limit || len(thin) == 1 {
			return thin
		}
	}
}

// merged keeps the last point of each interval, and the last from before the span, which says how that began.
func (s series) merged(now time.Time, factor time.Duration) (kept series) {
	var dropped entries
	for i, p := range s {
		if i+1 < len(s) {
			next := s[i+1]
			interval := min(resolution(now.Sub(next.Time)), 100*Span/factor) * factor
			if now.Sub(next.Time) > Span || p.Time.Truncate(interval).Equal(next.Time.Truncate(interval)) || interval > Span {
				if last := len(kept) - 1; last >= 0 && kept[last].Complete && !p.Complete && next.Time.Sub(p.Time) >= minIncomplete {
					state := kept[last].pointState
					state.Complete = false
					kept[last] = newPoint(state, kept[last].entries)
				}
				dropped = mergeInto(dropped, p.entries)
				continue
			}
		}
		if dropped != nil {
			p, dropped = newPoint(p.pointState, mergeInto(dropped, p.entries)), nil
			if now.Sub(p.Time) > Span {
				p.forgetFixes()
			}
		}
		kept = append(kept, p)
	}
	return kept
}

// mergeInto adds more to sum, which may be nil.
func mergeInto(sum, more entries) entries {
	if sum == nil {
		sum = entries{}
	}
	for k, e := range more {
		sum.add(k, e)
	}
	return sum
}

// forgetFixes is for a point that nobody else has yet.
func (p point) forgetFixes() {
	for k, e := range p.entries {
		p.entries[k] = entry{Delta: e.Delta}
	}
	maps.DeleteFunc(p.entries, func(_ key, e entry) bool { return e == entry{} })
}
