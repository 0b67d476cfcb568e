package trend

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"unique"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
	"github.com/shardkeeper/shardkeeper/shard"
)

const (
	recordInterval = 2 * time.Second
	// housekeepingInterval is the time between thinning the trend, trimming the history, and noting that a leader is there.
	housekeepingInterval = time.Minute
	stateField           = "state"
	// otherFields counts stateField and startsField.
	otherFields = 2
)

// recorderState is what the next leader goes on from.
type recorderState struct {
	// Points is how many are stored.
	Points int `json:"points"`
	// SavedAt shows for how long there was no leader.
	SavedAt time.Time `json:"savedAt"`
	// Fixes have been counted up to this entry of this incarnation's journal.
	Incarnation string `json:"incarnation"`
	Journal     int64  `json:"journal"`

	Owners    map[shard.ID]string `json:"owners"`
	Handovers []api.Handover      `json:"handovers"`
}

// Config is what a Recorder works with.
type Config struct {
	Ledger  *ledger.Ledger
	Indexer *search.Indexer
	// HistoryAge is how long the journal's entries are kept.
	HistoryAge time.Duration
	// LocalProblems returns the problems that the plan does not have.
	LocalProblems func() []finding.Problem
	Log           *slog.Logger
	Metrics       prometheus.Registerer
}

// Recorder counts the findings on the leader, stores the trend and trims the history. It keeps the trend between terms,
// and so can store it again after Redis has lost it.
type Recorder struct {
	Config
	observer *pool.Observer
	summary  atomic.Pointer[summary]

	// Only Lead uses the rest.
	points series
	state  recorderState
	starts starts
	// totals is that of the last point, and counted says what it was counted from.
	totals  map[key]int
	counted countedFrom
	// stored holds the fields that the ledger has. It is nil until they have been loaded in this term.
	stored map[string]bool
	// savedStarts is starts as the ledger has them. They are saved only when housekeeping, since they may be large.
	savedStarts starts
	housekeptAt time.Time
}

// countedFrom is all that the totals depend on.
type countedFrom struct {
	journalKey, inputsHash string
	journal                int64
	triage                 *triage.Snapshot
	nextExpiry             time.Time
}

// NewRecorder registers the Recorder's metrics.
func NewRecorder(config Config) *Recorder {
	r := &Recorder{Config: config, starts: starts{}, observer: pool.NewObserver(config.Ledger, ledger.ReadOptions{Pool: true})}
	config.Metrics.MustRegister(newCollector(&r.summary))
	return r
}

// Lead records until ctx ends. Calls must not overlap.
func (r *Recorder) Lead(ctx context.Context, term *ledger.Term) {
	defer r.summary.Store(nil)
	r.stored, r.counted = nil, countedFrom{}
	var errs loop.ErrorTracker
	for next := true; next; next = loop.Sleep(ctx, recordInterval) {
		if err := r.Record(ctx, term, time.Now()); ctx.Err() == nil && !ledger.IsTerminal(err) {
			errs.Set(r.Log, "recording the trend", err)
		}
	}
	if r.stored != nil && !maps.Equal(r.starts, r.savedStarts) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordInterval)
		defer cancel()
		r.stored[startsField] = false
		// The next leader does without the last minute's if this fails.
		_ = r.save(ctx, term, time.Now().UTC().Truncate(time.Millisecond))
	}
}

// AddStatus adds the latest totals.
func (r *Recorder) AddStatus(status *pool.LeaderStatus) {
	if s := r.summary.Load(); s != nil {
		status.Totals = &s.TriageTotals
	}
}

// Record is one round of Lead.
func (r *Recorder) Record(ctx context.Context, term *ledger.Term, now time.Time) error {
	now = now.UTC().Truncate(time.Millisecond)
	if r.stored == nil {
		if err := r.load(ctx, term, now); err != nil {
			return err
		}
	}
	view, findings, err := r.Indexer.Latest(ctx, r.observer)
	indexed := err == nil
	if err != nil && !errors.Is(err, search.ErrTooManyFindings) {
		return err
	}
	state, changes := pointState{Time: now, Ready: findings != nil, Coarse: !indexed}, entries{}
	if state.Ready {
		problems := slices.Concat(r.LocalProblems(), findings.Triage.Gaps)
		state.Complete = pool.Assess(view).WithProblems(problems).Complete()
		if err := r.addFixes(ctx, findings, changes, now); err != nil {
			return err
		}
		r.addTotals(findings, indexed, changes, now)
	}
	changed := r.addPoint(state, changes)
	changed = (view.Plan != nil && r.state.recordHandovers(view, now)) || changed
	if now.Sub(r.housekeptAt) < housekeepingInterval {
		if changed || len(r.stored) != len(r.points)+otherFields {
			return r.save(ctx, term, now)
		}
		return nil
	}
	r.points, r.housekeptAt = r.points.thinned(now, maxEntries), now
	if state.Complete && findings.Exact {
		r.starts.prune(findings)
	}
	r.stored[startsField] = r.stored[startsField] && maps.Equal(r.starts, r.savedStarts)
	return errors.Join(r.save(ctx, term, now), term.TrimJournal(ctx, now.Add(-r.HistoryAge)))
}

// load takes over the ledger's trend, unless it has none or ours is the newer, as after a flush or a restore.
func (r *Recorder) load(ctx context.Context, term *ledger.Term, now time.Time) error {
	stored, err := term.Load(ctx, ledger.TrendStore)
	if err != nil {
		return err
	}
	if points, state := decodeStore(stored, nil); len(points) > 0 && !state.SavedAt.Before(r.state.SavedAt) {
		r.points, r.state, r.starts = points, state, decodeStarts(stored[startsField])
	}
	r.savedStarts = nil
	r.totals, r.stored, r.housekeptAt = r.points.totals(), map[string]bool{}, time.Time{}
	for field := range stored {
		r.stored[field] = true
	}
	if unseenSince := r.state.SavedAt.Add(housekeepingInterval); len(r.points) > 0 && now.Sub(unseenSince) > housekeepingInterval {
		state := r.points[len(r.points)-1].pointState
		state.Time, state.Complete = unseenSince, false
		r.addPoint(state, entries{})
	}
	return nil
}

// addFixes counts none where the journal does not reach, or where an edit of a policy has changed too much.
func (r *Recorder) addFixes(ctx context.Context, findings *search.Findings, changes entries, now time.Time) error {
	end := findings.View.Journal.Number
	if continues := r.state.Incarnation == findings.View.Incarnation && r.state.Journal < end; continues && !findings.Exact {
		return nil
	} else if continues {
		losses, err := findings.LossesSince(ctx, r.Ledger, r.state.Journal)
		if err == nil {
			r.starts.addFixes(losses, findings.StillViolating(maps.Keys(losses)), changes, now)
		} else if !errors.Is(err, ledger.ErrLogTrimmed) && !errors.Is(err, search.ErrTooManyChanges) {
			return err
		}
	}
	r.state.Incarnation, r.state.Journal = findings.View.Incarnation, end
	return nil
}

func (r *Recorder) addTotals(findings *search.Findings, indexed bool, changes entries, now time.Time) {
	view := findings.View
	from := countedFrom{view.JournalKey(), view.InputsHash, view.Journal.Number, findings.Triage.Snapshot, findings.Triage.NextExpiry(now)}
	if from == r.counted {
		return
	}
	count := findings.CountedTotals
	if indexed {
		count = findings.Everything().Totals
	}
	totals := make(map[key]int, len(r.totals))
	for total, n := range count {
		totals[unique.Make(total)] += n
	}
	for k, n := range totals {
		if n != r.totals[k] {
			changes.add(k, entry{Delta: n - r.totals[k]})
		}
	}
	for k, n := range r.totals {
		if totals[k] == 0 {
			changes.add(k, entry{Delta: -n})
		}
	}
	r.totals, r.counted = totals, from
	r.summary.Store(summarize(totals, &findings.Triage.Rules))
}

// addPoint skips a point that changes nothing.
func (r *Recorder) addPoint(state pointState, changes entries) (added bool) {
	if len(r.points) > 0 {
		last := r.points[len(r.points)-1]
		if len(changes) == 0 && last.Ready == state.Ready && last.Complete == state.Complete && last.Coarse == state.Coarse {
			return false
		}
		// An earlier leader's clock may have been ahead.
		if !state.Time.After(last.Time) {
			state.Time = last.Time.Add(time.Millisecond)
		}
	}
	r.points = append(r.points, newPoint(state, changes))
	return true
}

// save writes what the ledger lacks. If that fails or the ledger has lost a field, the next round loads it again.
func (r *Recorder) save(ctx context.Context, term *ledger.Term, now time.Time) error {
	r.state.Points, r.state.SavedAt = len(r.points), now
	state, _ := json.Marshal(r.state)
	changes, wanted := map[string]string{stateField: string(state)}, map[string]bool{stateField: true, startsField: true}
	if !r.stored[startsField] {
		changes[startsField], r.savedStarts = r.starts.encode(), maps.Clone(r.starts)
	}
	for _, p := range r.points {
		if wanted[p.field] = true; !r.stored[p.field] {
			changes[p.field] = p.encode()
		}
	}
	for field := range r.stored {
		if !wanted[field] {
			changes[field] = ""
		}
	}
	fields, err := term.Save(ctx, ledger.TrendStore, changes)
	if r.stored = wanted; err != nil || fields != len(wanted) {
		r.stored = nil
	}
	return err
}
