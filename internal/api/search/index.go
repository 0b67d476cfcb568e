package search

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// maxIndexBytes limits the estimated size of the index.
	maxIndexBytes = 256 << 20
	// The approximate memory for a row, an internedObject and an internedResult, without their text.
	rowBytes, objectBytes, resultBytes = 32, 180, 400
	// An index is loaded again once it has grown to twice its first size and this much more, which frees what it no longer needs.
	indexSlackBytes = 8 << 20
)

// ErrTooManyFindings means that the findings do not fit in the index.
var ErrTooManyFindings = fmt.Errorf(
	"the findings take more than the %d MiB that a search may use; list them with filters instead", maxIndexBytes>>20)

// row is one finding in the index. Objects and results are interned, because many findings share them.
type row struct {
	*internedObject
	*internedResult
	marks     *internedMarks
	firstSeen int64
}

type internedObject struct {
	object.Key
	// path is NAMESPACE/NAME in lower case.
	path     string
	metadata finding.Metadata
}

type objectKey struct {
	object.Key
	metadata finding.Metadata
}

type internedResult struct {
	finding.Result
	version string
	stale   bool
	// text is the finding's searchText.
	text string
}

type resultKey struct {
	version, enforcement, action, message, details string
	workload                                       finding.Workload
	failed, stale, generated                       bool
}

func compareKeys(a, b object.Key) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// rowsByRange is an immutable copy of all findings. The rows of each constraint on each kind are sorted by namespace and name.
type rowsByRange map[findingRange][]row

// index keeps rows up to date by following the ledger's journal.
type index struct {
	rows     rowsByRange
	marker   *rowMarker
	position ledger.JournalPosition
	// journalKey is the View.JournalKey at the time of loading. The journal cannot be followed once that changes.
	journalKey string

	// mu guards rows and the fields below during the concurrent load.
	mu       sync.Mutex
	objects  map[objectKey]*internedObject
	metadata map[finding.Metadata]finding.Metadata
	results  map[resultKey]*internedResult
	// bytes only grows, since nothing is removed from objects or results.
	bytes, loadedBytes int
}

// loadIndex may read findings that are newer than the view. That is harmless: follow replays the journal from the view's position.
func loadIndex(ctx context.Context, l *ledger.Ledger, view pool.View, snapshot *triage.Snapshot) (*index, error) {
	x := &index{
		rows: rowsByRange{}, marker: newRowMarker(snapshot), position: view.Journal, journalKey: view.JournalKey(),
		objects: map[objectKey]*internedObject{}, metadata: map[finding.Metadata]finding.Metadata{},
		results: map[resultKey]*internedResult{},
	}
	sizes := map[findingRange]int{}
	for _, count := range view.Counts {
		sizes[findingRange{kind: count.Kind, constraint: count.Constraint}] += count.Findings
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for r, size := range sizes {
		group.Go(func() error {
			rows := make([]row, 0, min(size, maxIndexBytes/rowBytes))
			fits := true
			query := ledger.FindingsQuery{Incarnation: view.Incarnation, Kind: r.kind, Constraint: r.constraint}
			query.PageSize = ledger.MaxPageSize
			err := l.Findings(ctx, query, func(stored ledger.StoredRecord) bool {
				rows, fits = x.appendRows(rows, stored.Findings)
				return fits
			})
			if !fits {
				return ErrTooManyFindings
			}
			x.mu.Lock()
			defer x.mu.Unlock()
			x.marker.mark(view.Plan, r, rows)
			x.rows[r] = rows
			return err
		})
	}
	err := group.Wait()
	x.loadedBytes = x.bytes
	return x, err
}

func (x *index) appendRows(rows []row, findings []finding.Finding) (_ []row, fits bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, found := range findings {
		rows = append(rows, row{
			internedObject: x.internObject(found.Object, found.Metadata), internedResult: x.internResult(found),
			firstSeen: found.FirstSeen.UnixMilli(),
		})
		x.bytes += rowBytes
	}
	return rows, x.bytes <= maxIndexBytes
}

func (x *index) internObject(o finding.Object, metadata finding.Metadata) *internedObject {
	known := x.objects[objectKey{object.Key{Namespace: o.Namespace, Name: o.Name}, metadata}]
	if known == nil {
		// The namespace and the name share one copy, so that they do not keep the ledger's whole reply in memory.
		path := strings.Clone(o.Path())
		key := object.Key{Namespace: path[:len(o.Namespace)], Name: path[len(path)-len(o.Name):]}
		known = &internedObject{Key: key, path: strings.ToLower(path), metadata: x.internMetadata(metadata)}
		x.objects[objectKey{key, known.metadata}] = known
		x.bytes += objectBytes + len(path)
	}
	return known
}

func (x *index) internMetadata(metadata finding.Metadata) finding.Metadata {
	known, found := x.metadata[metadata]
	if !found {
		known = finding.Metadata(strings.Clone(string(metadata)))
		x.metadata[known] = known
		x.bytes += len(known)
	}
	return known
}

func (x *index) internResult(found finding.Finding) *internedResult {
	key := resultKey{
		found.Object.Version, found.EnforcementAction, found.Action(), found.Message, string(found.Details), found.Workload,
		found.Error, found.Stale, found.Generated,
	}
	known := x.results[key]
	if known == nil {
		key.version, found.Metadata = strings.Clone(key.version), ""
		known = &internedResult{Result: found.Result, version: key.version, stale: found.Stale, text: searchText(&found)}
		x.results[key] = known
		x.bytes += resultBytes + 2*(len(found.Message)+len(found.Details))
	}
	return known
}

// follow brings the index up to a later view. It reports false if the index must be loaded again instead.
func (x *index) follow(ctx context.Context, l *ledger.Ledger, view pool.View, snapshot *triage.Snapshot) (bool, error) {
	if x.journalKey != view.JournalKey() || x.bytes > 2*x.loadedBytes+indexSlackBytes {
		return false, nil
	}
	if x.marker.snapshot != snapshot {
		x.marker, x.rows = newRowMarker(snapshot), maps.Clone(x.rows)
		for r, rows := range x.rows {
			x.rows[r] = slices.Clone(rows)
			x.marker.mark(view.Plan, r, x.rows[r])
		}
	}
	changed := map[findingRange]map[object.Key][]row{}
	err := l.WalkJournal(ctx, view.Incarnation, x.position, view.Journal, func(change ledger.Change) error {
		_, after, err := change.Findings()
		r := findingRange{kind: change.Kind, constraint: change.Constraint}
		if changed[r] == nil {
			changed[r] = map[object.Key][]row{}
		}
		changed[r][change.Key], _ = x.appendRows(nil, after)
		x.marker.mark(view.Plan, r, changed[r][change.Key])
		if x.bytes > maxIndexBytes {
			return ErrTooManyFindings
		}
		return err
	})
	if errors.Is(err, ledger.ErrLogTrimmed) || errors.Is(err, ErrTooManyFindings) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	x.position = view.Journal
	if len(changed) > 0 {
		// Earlier requests may still be reading the old map.
		x.rows = maps.Clone(x.rows)
	}
	for r, replacements := range changed {
		x.rows[r] = replaced(x.rows[r], replacements)
	}
	return true, nil
}

// replaced returns a copy of rows in which the rows of some objects are replaced. An empty replacement removes them.
func replaced(rows []row, replacements map[object.Key][]row) []row {
	merged := make([]row, 0, len(rows)+len(replacements))
	for _, key := range slices.SortedFunc(maps.Keys(replacements), compareKeys) {
		start := firstAt(rows, key)
		merged = append(merged, rows[:start]...)
		merged = append(merged, replacements[key]...)
		rows = rows[start:]
		for len(rows) > 0 && rows[0].Key == key {
			rows = rows[1:]
		}
	}
	return append(merged, rows...)
}

// firstAt returns the position of an object's first row, or where that would be.
func firstAt(rows []row, key object.Key) int {
	i, _ := slices.BinarySearchFunc(rows, key, func(r row, key object.Key) int { return compareKeys(r.Key, key) })
	return i
}
