// Package notify tells webhooks, Slack and Alertmanager which workloads have begun or ceased to violate a constraint.
//
// It runs on the leader, and guarantees that:
//   - each notification is delivered at least once. It is stored, together with the journal position that it covers, before it
//     is sent, so the next leader sends it again under the same ID;
//   - what would be thousands of notifications, or cannot be worked out, becomes one summary;
//   - no target waits for another, and none can fill Redis;
//   - neither a target's URL nor its secret reaches a log or the status, and no message that may quote a Secret is sent.
//
// In ledger.NotificationStore, "state" holds the state, "exemptions" the Exemptions as of that, "queue:TARGET:NUMBER" a
// Notification and "alert:TARGET:ID" an alert.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/api/search"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy/triage"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	roundInterval = time.Second
	// carryOverTime is how long after its last term a process still stores its queues in a ledger that has none.
	carryOverTime = time.Minute

	stateField, exemptionsField = "state", "exemptions"
)

// Config is what a Notifier works with.
type Config struct {
	Settings
	Ledger  *ledger.Ledger
	Indexer *search.Indexer
	// MayQuoteSecrets reports whether a constraint's messages about a resource can hold what must not leave the cluster.
	MayQuoteSecrets func(finding.Constraint, object.Resource) bool
	// LocalProblems returns the problems that the plan does not have.
	LocalProblems func() []finding.Problem
	Log           *slog.Logger
	Metrics       prometheus.Registerer
}

// Notifier works out notifications, and sends them.
type Notifier struct {
	Config
	observer *pool.Observer
	outboxes []*outbox
	attempts *prometheus.CounterVec
	queued   *prometheus.GaugeVec
	// stalled says why no notifications are being worked out, or is nil.
	stalled atomic.Pointer[error]

	// Only Lead uses the rest.
	state state
	// triage is that of state.CheckedAt. It is nil until the first batch of a term, which uses exemptions instead.
	triage     *triage.Snapshot
	exemptions string
	// saved holds those of the ledger's fields that belong to no outbox. It is nil until they have been loaded in this term.
	saved                  map[string]string
	ledUntil, waitingSince time.Time
}

// state is what the next leader goes on from.
type state struct {
	// Changes have been notified up to this entry of this incarnation's journal, and under the Exemptions of CheckedAt.
	Incarnation string    `json:"incarnation"`
	Journal     int64     `json:"journal"`
	CheckedAt   time.Time `json:"checkedAt"`
	Policies    string    `json:"policies"`
	// Constraints holds those whose first findings have been summarised, by key. Kinds and Targets are those of that time too.
	Constraints map[string]knownConstraint `json:"constraints"`
	Kinds       []string                   `json:"kinds"`
	Targets     []string                   `json:"targets"`
	// Queued counts the notifications so far.
	Queued int64 `json:"queued"`

	// GapSince is zero while the audit is complete.
	GapSince    time.Time `json:"gapSince,omitzero"`
	GapNotified bool      `json:"gapNotified,omitempty"`
}

type knownConstraint struct {
	finding.Constraint
	QuotesSecrets bool `json:"quotesSecrets,omitempty"`
}

// New registers the Notifier's metrics.
func New(config Config) *Notifier {
	factory := promauto.With(config.Metrics)
	n := &Notifier{
		Config: config, observer: pool.NewObserver(config.Ledger, ledger.ReadOptions{Pool: true}),
		attempts: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "shardkeeper_notification_attempts_total", Help: "Requests to a target, by whether they were delivered or have failed.",
		}, []string{"target", "result"}),
		queued: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "shardkeeper_notifications_queued", Help: "Notifications that a target has not taken yet.",
		}, []string{"target"}),
	}
	for _, target := range config.Targets {
		n.outboxes = append(n.outboxes, newOutbox(target, len(config.Targets)))
		// Prometheus sees no increase in a counter that starts at 1.
		n.attempts.WithLabelValues(target.Name, "delivered")
		n.attempts.WithLabelValues(target.Name, "failed")
	}
	return n
}

// Lead notifies until ctx ends. Calls must not overlap.
func (n *Notifier) Lead(ctx context.Context, term *ledger.Term) {
	var senders sync.WaitGroup
	var errs loop.ErrorTracker
	n.saved = nil
	for next := true; next; next = loop.Sleep(ctx, roundInterval) {
		var err error
		if n.saved == nil {
			err = n.load(ctx, term)
			for i := 0; err == nil && i < len(n.outboxes); i++ {
				senders.Go(func() { (&sender{Notifier: n, outbox: n.outboxes[i], term: term}).run(ctx) })
			}
		}
		if err == nil {
			err = errors.Join(n.round(ctx, time.Now().UTC().Truncate(time.Millisecond)), n.save(ctx, term))
		}
		if ctx.Err() == nil && !ledger.IsTerminal(err) {
			errs.Set(n.Log, "working out notifications", err)
			n.stalled.Store(&err)
		}
	}
	senders.Wait()
	if n.saved != nil {
		// This spares the targets a repeat of what they have got in the last round.
		_ = n.save(context.WithoutCancel(ctx), term)
		n.ledUntil = time.Now()
	}
	n.queued.Reset()
}

func (n *Notifier) load(ctx context.Context, term *ledger.Term) error {
	stored, err := term.Load(ctx, ledger.NotificationStore)
	if err != nil {
		return err
	}
	n.triage, n.waitingSince = nil, time.Time{}
	var loaded state
	if json.Unmarshal([]byte(stored[stateField]), &loaded) != nil && time.Since(n.ledUntil) < carryOverTime {
		for _, o := range n.outboxes {
			o.markAllUnsaved()
		}
		n.saved = map[string]string{}
		return nil
	}
	for _, o := range n.outboxes {
		o.load(stored)
	}
	n.state, n.exemptions, n.saved = loaded, stored[exemptionsField], stored
	return nil
}

// save stores the state and the outboxes at once. After an error it stores the same again.
func (n *Notifier) save(ctx context.Context, term *ledger.Term) error {
	wanted := map[string]string{stateField: encode(n.state), exemptionsField: n.exemptions}
	changes := map[string]string{}
	// The other fields are those of targets that have been removed.
	for field := range n.saved {
		changes[field] = ""
	}
	maps.Copy(changes, wanted)
	maps.DeleteFunc(changes, func(field, value string) bool { return n.saved[field] == value })
	for _, o := range n.outboxes {
		maps.Copy(changes, o.changes())
		status, _ := o.status()
		n.queued.WithLabelValues(o.Name).Set(float64(status.Queued))
	}
	if len(changes) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if _, err := term.Save(ctx, ledger.NotificationStore, changes); err != nil {
		return err
	}
	n.saved = wanted
	for _, o := range n.outboxes {
		o.saved(changes)
	}
	return nil
}

// AddStatus adds the state of each target, and a note for each that fails.
func (n *Notifier) AddStatus(status *pool.LeaderStatus) {
	note := func(name, format string, args ...any) {
		status.Problems = append(status.Problems, finding.Note(finding.NotifyFailed, finding.Component(name), format, args...))
	}
	if err := n.stalled.Load(); err != nil && *err != nil {
		note("notifications", "none are being worked out: %v", *err)
	}
	for _, o := range n.outboxes {
		target, dropped := o.status()
		if status.Targets = append(status.Targets, target); target.Error != "" {
			note("notifications to "+o.Name, "they are being retried: %s", target.Error)
		}
		if dropped > 0 {
			note("notifications to "+o.Name, "some have been dropped, since it has refused each %d times as a bad request", maxRefusals)
		}
	}
}
