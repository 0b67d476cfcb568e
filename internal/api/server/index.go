package server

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
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
)

const (
	// indexBytes bounds the index, by an estimate of its size.
	indexBytes = 256 << 20
	// About what each of these takes in memory, besides its text.
	rowBytes, objectBytes, resultBytes = 24, 150, 400
)

var errTooManyToIndex = fmt.Errorf("the findings take more than the %d MiB that a search may use; list them with filters instead", indexBytes>>20)

// row is a finding in the index. Many share their object, and many what is said of it.
type row struct {
	*internedObject
	*internedResult
	firstSeen int64
}

type internedObject struct {
	object.Key
	// path is NAMESPACE/NAME in lower case.
	path string
}

type internedResult struct {
	finding.Result
	version string
	stale   bool
	// text is the message and the workload in lower case.
	text string
}

type resultKey struct {
	version, enforcement, action, message, details string
	workload                                       finding.Workload
	failed, stale                                  bool
}

func compareKeys(a, b object.Key) int {
	return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
}

// rowsByRange holds the rows of each constraint on each kind, by namespace and name. It is immutable.
type rowsByRange map[findingRange][]row

// index is a copy of all findings, for the questions that the ledger has no index for.
type index struct {
	rows rowsByRange
	mark ledger.JournalPosition
	// layout is the View.JournalKey that the index was built under.
	layout string

	// mu guards the rest while the index is loaded.
	mu      sync.Mutex
	objects map[object.Key]*internedObject
	results map[resultKey]*internedResult
	// bytes only grows, since nothing leaves those two.
	bytes int
}

// loadIndex reads some findings later than the view. Following the journal from there makes up for that.
func loadIndex(ctx context.Context, l *ledger.Ledger, view pool.View) (*index, error) {
	x := &index{rows: rowsByRange{}, mark: view.Journal, layout: view.JournalKey(), objects: map[object.Key]*internedObject{}, results: map[resultKey]*internedResult{}}
	sizes := map[findingRange]int{}
	for _, count := range view.Counts {
		sizes[findingRange{kind: count.Kind, constraint: count.Constraint}] += count.Findings
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for s, size := range sizes {
		group.Go(func() error {
			rows, fits := make([]row, 0, min(size, indexBytes/rowBytes)), true
			selection := ledger.FindingsQuery{Incarnation: view.Incarnation, Kind: s.kind, Constraint: s.constraint, PageSize: ledger.MaxPageSize}
			err := l.Findings(ctx, selection, func(stored ledger.StoredRecord) bool {
				rows, fits = x.appendRows(rows, stored.Findings)
				return fits
			})
			if !fits {
				return errTooManyToIndex
			}
			x.mu.Lock()
			defer x.mu.Unlock()
			x.rows[s] = rows
			return err
		})
	}
	return x, group.Wait()
}

func (x *index) appendRows(rows []row, findings []finding.Finding) (_ []row, fits bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, found := range findings {
		rows = append(rows, row{internedObject: x.internObject(found.Object), internedResult: x.internResult(found), firstSeen: found.FirstSeen.UnixMilli()})
		x.bytes += rowBytes
	}
	return rows, x.bytes <= indexBytes
}

func (x *index) internObject(o finding.Object) *internedObject {
	known := x.objects[object.Key{Namespace: o.Namespace, Name: o.Name}]
	if known == nil {
		// One copy serves all three, and lets go of the ledger's answer.
		path := strings.Clone(o.Path())
		known = &internedObject{Key: object.Key{Namespace: path[:len(o.Namespace)], Name: path[len(path)-len(o.Name):]}, path: strings.ToLower(path)}
		x.objects[known.Key], x.bytes = known, x.bytes+objectBytes+len(path)
	}
	return known
}

func (x *index) internResult(found finding.Finding) *internedResult {
	key := resultKey{
		found.Object.Version, found.EnforcementAction, found.Action(), found.Message, string(found.Details), found.Workload,
		found.Error, found.Stale,
	}
	known := x.results[key]
	if known == nil {
		key.version = strings.Clone(key.version)
		known = &internedResult{
			Result: found.Result, version: key.version, stale: found.Stale, text: strings.ToLower(found.Message + " " + found.Workload.String()),
		}
		x.results[key], x.bytes = known, x.bytes+resultBytes+2*(len(found.Message)+len(found.Details))
	}
	return known
}

// follow brings the index up to a later view. It reports false if that takes a new one.
func (x *index) follow(ctx context.Context, l *ledger.Ledger, view pool.View) (bool, error) {
	if x.layout != view.JournalKey() {
		return false, nil
	}
	changed := map[findingRange]map[object.Key][]row{}
	err := l.WalkJournal(ctx, view.Incarnation, x.mark, view.Journal, func(change ledger.Change) error {
		_, after, err := change.Findings()
		s := findingRange{kind: change.Kind, constraint: change.Constraint}
		if changed[s] == nil {
			changed[s] = map[object.Key][]row{}
		}
		changed[s][change.Key], _ = x.appendRows(nil, after)
		return err
	})
	if errors.Is(err, ledger.ErrLogTrimmed) || x.bytes > indexBytes {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if x.mark = view.Journal; len(changed) > 0 {
		x.rows = maps.Clone(x.rows)
	}
	for s, replacements := range changed {
		x.rows[s] = replaced(x.rows[s], replacements)
	}
	return true, nil
}

// replaced returns new rows, in which some objects have other ones or none.
func replaced(rows []row, replacements map[object.Key][]row) []row {
	merged := make([]row, 0, len(rows)+len(replacements))
	for _, key := range slices.SortedFunc(maps.Keys(replacements), compareKeys) {
		start := firstAt(rows, key)
		merged, rows = append(append(merged, rows[:start]...), replacements[key]...), rows[start:]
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

func (r row) finding(s findingRange, constraint finding.Constraint) finding.Finding {
	return finding.Finding{
		Constraint: constraint, Result: r.Result, FirstSeen: time.UnixMilli(r.firstSeen).UTC(), Stale: r.stale,
		Object: finding.Object{Group: s.kind.Group, Version: r.version, Kind: s.kind.Kind, Namespace: r.Namespace, Name: r.Name},
	}
}
