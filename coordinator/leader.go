package coordinator

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/coordinator/planner"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// debounce is the least time between rounds, so that a burst of changes makes one plan.
	debounce = 25 * time.Millisecond
	// takeoverDelay is how long another leader's heartbeats must have stopped before its term is ended.
	takeoverDelay = 2 * pool.LivenessTimeout
	// verifyInterval is the time between checks of all the ledger's keys.
	verifyInterval = 2 * time.Second
	// shutdownTimeout bounds each request that is made on the way out.
	shutdownTimeout = 2 * time.Second
)

// leader is a replica's state while it holds the Lease. That spans several terms if the ledger is lost meanwhile.
// One goroutine runs its methods, and so sends its heartbeats and publishes its plans. Only decide runs on another.
type leader struct {
	*Coordinator
	observer *pool.Observer
	decide   func(context.Context, planner.Input) (decision, error)

	// term, publisher and stopTermTasks are nil between terms.
	term          *ledger.Term
	publisher     *publish.TermPublisher
	stopTermTasks func()

	lastPublished *pool.Plan
	// contactAt is when the ledger last answered. No worker expires before graceUntil.
	heartbeatAt, contactAt, graceUntil time.Time
	verifiedAt                         time.Time
}

// lead does the leader's work until ctx ends.
func (c *Coordinator) lead(ctx context.Context) {
	changed := loop.NewNotifier()
	p := &planning{Coordinator: c, loader: newDesiredStateLoader(c.config, changed)}
	var background sync.WaitGroup
	background.Go(func() { c.config.Ledger.Listen(ctx, changed, ledger.TopicMembers, ledger.TopicPlan) })
	background.Go(func() { p.loader.watchCatalog(ctx) })

	(&leader{Coordinator: c, decide: p.decide}).run(ctx, changed)

	p.loader.source.Close()
	background.Wait()
}

func (l *leader) run(ctx context.Context, changed loop.Notifier) {
	l.observer = pool.NewObserver(l.config.Ledger, ledger.ReadOptions{Policies: true, Pool: true})
	var errs loop.ErrorTracker
	for next := true; next; next = changed.WaitDebounced(ctx, debounce, pool.HeartbeatInterval) {
		if err := l.reconcile(ctx); ctx.Err() == nil && !ledger.IsTerminal(err) {
			errs.Set(l.config.Log, "leading", err)
		}
	}
	if term := l.term; term != nil {
		l.endTerm()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		_ = term.Resign(ctx)
	}
}

// reconcile is one round: it reads the ledger, has the next plan decided, and writes it.
func (l *leader) reconcile(ctx context.Context) error {
	view, err := l.observer.Read(ctx)
	if err == nil && (l.term == nil || !l.term.Matches(view.State)) {
		view, err = l.beginTerm(ctx, view)
	}
	if err == nil {
		err = l.heartbeat(ctx)
	}
	if err == nil {
		err = l.verify(ctx)
	}
	if err != nil {
		return err
	}
	in := planner.Input{Now: time.Now(), View: view, LastPublished: l.lastPublished, GraceUntil: l.graceUntil}
	deciding := startTask(nil, func() (decision, error) { return l.decide(ctx, in) })
	revision := l.heartbeatUntilDone(ctx, in, deciding)
	d, err := deciding.result, deciding.err
	if err == nil && time.Since(in.Now) >= slowPlanning {
		// The plan was made from old input, so only a later round that is on time removes the gap.
		d.publication.Plan, err = json.Marshal(withSlowPlanningGap(*d.Plan))
	}
	if err != nil {
		return err
	}
	return l.write(ctx, view, revision, d)
}

// verify has the ledger rebuilt if it is damaged. Nothing outside this process can damage an embedded one.
func (l *leader) verify(ctx context.Context) error {
	if l.config.Ledger.IsEmbedded() || time.Since(l.verifiedAt) < verifyInterval {
		return nil
	}
	err := l.term.Verify(ctx)
	if err == nil {
		l.verifiedAt = time.Now()
	}
	return err
}

// beginTerm confirms the Lease between reading the term and replacing it. A replica that
// was paused in between finds that the term has changed, and so cannot depose its successor.
func (l *leader) beginTerm(ctx context.Context, seen pool.View) (pool.View, error) {
	l.endTerm()
	if seen.Leader != "" && seen.LeaderHeartbeatAge < takeoverDelay {
		if l.elector.blocked() {
			// Every replica tries to lead while the Lease is blocked, so this is not a misconfiguration.
			return seen, ledger.ErrFenced
		}
		return seen, fmt.Errorf(
			"%s leads this pool in the ledger; replicas need --leader-elect and one Lease, and each cluster its own --pool", seen.Leader)
	}
	if err := l.elector.confirm(ctx); err != nil {
		return seen, err
	}
	term, err := l.config.Ledger.BeginTerm(ctx, seen.State, l.config.ID)
	if err != nil {
		return seen, err
	}
	if seen.Damage != "" {
		l.config.Log.Warn("the ledger was damaged, and is being rebuilt", "damage", seen.Damage)
	}
	l.term, l.verifiedAt = term, time.Time{}
	l.metrics.leader.Set(1)
	l.startTermTasks(ctx)
	l.config.Log.Info("leading", "id", l.config.ID)
	view, err := l.observer.Read(ctx)
	if err == nil && !term.Matches(view.State) {
		err = ledger.ErrFenced
	}
	return view, err
}

// startTermTasks starts publishing and replication, which run for the length of a term.
func (l *leader) startTermTasks(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	term, publisher := l.term, l.config.Publisher.ForTerm(l.term)
	l.publisher = publisher
	tasks.Go(func() { publisher.Run(ctx) })
	if l.config.Replication != nil {
		tasks.Go(func() { l.config.Replication.Lead(ctx, term, publisher.Writer()) })
	}
	l.stopTermTasks = func() {
		stop()
		tasks.Wait()
	}
}

func (l *leader) endTerm() {
	if l.term != nil {
		l.stopTermTasks()
	}
	l.term, l.publisher, l.stopTermTasks = nil, nil, nil
	l.metrics.stepDown()
}
