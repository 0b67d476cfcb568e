package coordinator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/publish"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// debounce is the least time between rounds, so that a burst of news makes one plan.
	debounce = 25 * time.Millisecond
	// takeoverDelay is how long another leader's pulse must have stopped before its term is ended.
	takeoverDelay = 2 * pool.LivenessTimeout
	// shutdownTimeout bounds each request that is made on the way out.
	shutdownTimeout = 2 * time.Second
	// evictionCheckInterval is the time between looks at Redis's eviction policy.
	evictionCheckInterval = time.Minute
)

// leader is a replica's state while it holds the Lease. That may span several
// terms, if the ledger is lost meanwhile.
type leader struct {
	*Coordinator
	observer *pool.Observer
	loader   *desiredStateLoader
	splitter *splitter
	assigner *assigner

	term      *ledger.Term
	publisher *publish.TermPublisher
	// stopTermTasks stops the work that others do during the term, and waits for it.
	stopTermTasks func()
	// last is the latest plan, which outlives a flush.
	last *pool.Plan
	// No worker expires before calmUntil. readAt is the time of the last good read.
	readAt, graceUntil time.Time
	heartbeatAt        time.Time
	evictionPolicy     string
	evictionCheckedAt  time.Time
}

func (c *Coordinator) lead(ctx context.Context) {
	notifier := loop.NewNotifier()
	l := &leader{
		Coordinator: c,
		observer:    pool.NewObserver(c.config.Ledger, ledger.ReadOptions{Policies: true, Pool: true}),
		loader:      newDesiredStateLoader(c.config, notifier),
		splitter:    newSplitter(c.config.Cluster, notifier),
		assigner:    newAssigner(c.config.StartupDelay, c.metrics),
	}
	var background sync.WaitGroup
	background.Go(func() { c.config.Ledger.Listen(ctx, notifier, ledger.TopicMembers, ledger.TopicPlan) })
	background.Go(func() { l.loader.followCatalog(ctx) })

	var errs loop.ErrorTracker
	for next := true; next; next = notifier.WaitDebounced(ctx, debounce, pool.HeartbeatInterval) {
		if err := l.reconcile(ctx); ctx.Err() == nil && !ledger.IsTerminal(err) {
			errs.Set(c.config.Log, "leading", err)
		}
	}

	term := l.term
	if l.endTerm(); term != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		_ = term.Resign(ctx)
	}
	l.loader.policies.Close()
	l.splitter.close()
	background.Wait()
}

// reconcile reads the pool, and publishes a new plan if one is called for.
func (l *leader) reconcile(ctx context.Context) error {
	view, err := l.observer.Read(ctx)
	if err == nil && (l.term == nil || !l.term.Matches(view.State)) {
		view, err = l.beginTerm(ctx, view)
	}
	if err != nil {
		return err
	}
	if time.Since(l.heartbeatAt) > pool.HeartbeatInterval/2 {
		if err := l.term.Heartbeat(ctx); err != nil {
			return err
		}
		l.heartbeatAt = time.Now()
	}
	workers, err := l.expireWorkers(ctx, view)
	if err != nil {
		return err
	}
	plan, err := l.buildPlan(ctx, view, workers)
	if err == nil {
		err = l.publish(ctx, view, plan)
	}
	if err != nil {
		l.splitter.forgetCensuses()
		return err
	}
	return l.sweep(ctx, view, plan)
}

// beginTerm confirms the Lease between reading the term and replacing it. A replica
// that was paused in between finds the term changed, and so cannot depose its successor.
func (l *leader) beginTerm(ctx context.Context, seen pool.View) (pool.View, error) {
	l.endTerm()
	if seen.Leader != "" && seen.LeaderHeartbeatAge < takeoverDelay {
		if l.leaseBlockedErr() != nil {
			return seen, ledger.ErrFenced
		}
		return seen, fmt.Errorf("%s leads this pool in the ledger; replicas need --leader-elect and one Lease, and each cluster its own --pool", seen.Leader)
	}
	if l.elector != nil {
		if err := l.elector.confirm(ctx); err != nil {
			return seen, err
		}
	}
	term, err := l.config.Ledger.BeginTerm(ctx, seen.State, l.config.ID)
	if err != nil {
		return seen, err
	}
	l.term = term
	l.splitter.forgetCensuses()
	l.metrics.leader.Set(1)
	l.startTermTasks(ctx)
	l.config.Log.Info("leading", "id", l.config.ID)
	view, err := l.observer.Read(ctx)
	if err == nil && !term.Matches(view.State) {
		err = ledger.ErrFenced
	}
	return view, err
}

// leaseBlockedErr is nil unless the replica leads without the Lease, because that cannot be written.
func (l *leader) leaseBlockedErr() error {
	if l.elector == nil {
		return nil
	}
	return l.elector.detector.cause()
}

func (l *leader) startTermTasks(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	var duties sync.WaitGroup
	term, tenure := l.term, l.config.Publisher.ForTerm(l.term)
	l.publisher = tenure
	duties.Go(func() { tenure.Run(ctx) })
	if l.config.Replication != nil {
		duties.Go(func() { l.config.Replication.Lead(ctx, term, tenure.Writer()) })
	}
	l.stopTermTasks = func() {
		stop()
		duties.Wait()
	}
}

func (l *leader) endTerm() {
	if l.stopTermTasks != nil {
		l.stopTermTasks()
	}
	l.term, l.publisher, l.stopTermTasks = nil, nil, nil
	l.metrics.stepDown()
}

// expireWorkers returns those that remain. Heartbeats stop too while Redis is out of
// reach, so after any break in its own reads the leader gives workers time to return.
func (l *leader) expireWorkers(ctx context.Context, view pool.View) ([]string, error) {
	now := time.Now()
	switch {
	case l.readAt.IsZero():
		l.graceUntil = now.Add(pool.LivenessTimeout)
	case now.Sub(l.readAt) > pool.LivenessTimeout:
		l.graceUntil = now.Add(l.config.WorkerTimeout)
	}
	l.readAt = now
	var workers []string
	for id, member := range view.Members {
		if member.Age < l.config.WorkerTimeout || now.Before(l.graceUntil) {
			workers = append(workers, id)
			continue
		}
		if err := l.term.ExpireWorker(ctx, id, member); err != nil {
			return nil, err
		}
		l.config.Log.Warn("a worker has expired", "worker", id, "silent", member.Age)
	}
	slices.Sort(workers)
	return workers, nil
}

func (l *leader) evictionProblems(ctx context.Context) []finding.Problem {
	if time.Since(l.evictionCheckedAt) > evictionCheckInterval {
		l.evictionPolicy, l.evictionCheckedAt = l.config.Ledger.EvictionPolicy(ctx), time.Now()
	}
	if l.evictionPolicy == "" {
		return nil
	}
	return []finding.Problem{finding.Gap(finding.Misconfigured, finding.Component("Redis"), "its maxmemory-policy is %s, so findings may vanish unseen; set it to noeviction", l.evictionPolicy)}
}

func (l *leader) publish(ctx context.Context, view pool.View, plan *pool.Plan) error {
	publication, err := plan.Publication()
	if err != nil {
		return err
	}
	publication.Replaces, publication.PoliciesDigest = view.Revision, view.PoliciesDigest
	if desired := l.loader.current; desired != nil && desired.digest != view.PoliciesDigest {
		publication.PoliciesDigest, publication.Policies = desired.digest, desired.encoded
	}
	if publication.Policies == nil && bytes.Equal(publication.Plan, view.State.Plan) {
		l.updatePublisher(ctx, view)
		return nil
	}
	if err := l.term.Publish(ctx, publication); err != nil {
		return err
	}
	l.logChanges(plan)
	l.last = plan
	return nil
}

// updatePublisher hands the publisher a view whose plan needs no change. Any other may lack a kind
// or a constraint, and so show too few findings.
func (l *leader) updatePublisher(ctx context.Context, view pool.View) {
	desired := l.loader.current
	if desired == nil {
		return
	}
	l.publisher.Update(&publish.Snapshot{
		View: view, At: l.readAt, Documents: desired.documents, Set: desired.set, Catalog: desired.catalog, Live: l.loader.live(),
		Problems: slices.Concat(l.loader.unread, l.evictionProblems(ctx), desired.scope.Problems),
	})
}

func (l *leader) logChanges(plan *pool.Plan) {
	last, log := l.last, l.config.Log
	if last == nil {
		last = &pool.Plan{}
	}
	for _, problem := range plan.Problems {
		if !slices.Contains(last.Problems, problem) && problem != stillReading() {
			log.Warn(string(problem.Severity), "subject", problem.Subject.String(), "problem", problem.Message)
		}
	}
	for _, stream := range plan.Streams {
		if old := last.Stream(stream.ID()); stream.Split && (old == nil || !old.Split) {
			log.Info("a kind is split by namespace", "resource", stream.Name(), "slices", len(stream.Namespaces))
		}
	}
	if plan.EverSealed && !last.EverSealed {
		log.Info("every slice is sealed", "constraints", len(plan.Constraints), "kinds", len(plan.Streams))
	}
}

// sweep removes the findings and feeds that the plan does not cover.
func (l *leader) sweep(ctx context.Context, view pool.View, plan *pool.Plan) error {
	if l.loader.current == nil {
		return nil
	}
	kept := map[string]bool{}
	for _, stream := range plan.Streams {
		kept[stream.ID()] = stream.Feed != ""
		kept[stream.GroupKind().String()] = kept[stream.GroupKind().String()] || stream.Audited
	}
	var errs []error
	for _, count := range view.Counts {
		if !kept[count.Kind.String()] {
			kept[count.Kind.String()] = true
			errs = append(errs, l.term.SweepFindings(ctx, count.Kind, view.Counts))
		}
	}
	for name := range view.Feeds {
		if !kept[name] {
			errs = append(errs, l.term.SweepFeed(ctx, name))
		}
	}
	return errors.Join(errs...)
}
