package worker

import (
	"context"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// fewNamespaces is the most that are listed one by one for objects to judge again.
	fewNamespaces = 5
	// recallSpacing is the least time between such lists.
	recallSpacing = 200 * time.Millisecond
)

// processor is one attempt at a slice: mail in, commits out.
type processor struct {
	*runner
	tracker *audit.Tracker
	// fed holds the digest of each entry in the slice's feed. It is nil without a feed.
	fed map[object.Key]object.Digest

	news     *ruleUpdate
	expireAt time.Time
	listed   bool
	// listEnded is true from the end of a list until it has been judged.
	listEnded bool

	relist loop.Notifier
	// relisting and recalled say what has been tried to see missing objects again.
	relisting, recalled bool
	recallAt            time.Time
}

func (p *processor) restore(ctx context.Context) error {
	err := p.membership.Commit(ctx, p.claim, nil)
	if err == nil && p.slice.Stream.Audited {
		err = p.membership.StoredRecords(ctx, p.claim, p.tracker.Restore)
	}
	if err == nil && p.slice.Stream.Feed != "" {
		p.fed, err = p.membership.StoredFeed(ctx, p.claim)
	}
	for key := range p.fed {
		p.tracker.Restore(key, "", "")
	}
	return err
}

func (p *processor) run(ctx context.Context) error {
	for ctx.Err() == nil {
		now := time.Now()
		p.readBriefing(now)
		if !p.tracker.HasArrivals() {
			p.readMail()
		}
		if err := p.step(ctx); err != nil {
			return err
		}
		wake := p.expireAt
		if !p.tracker.HasArrivals() && !p.tracker.Listing() && p.listed && !p.relisting {
			missing := p.tracker.Missing()
			switch p.recalled = p.recalled && len(missing) > 0; {
			case len(missing) == 0:
			case now.Before(p.recallAt):
				wake = earliest(wake, p.recallAt)
			default:
				if err := p.recall(ctx, missing); err != nil {
					return err
				}
				continue
			}
		}
		if !p.tracker.Busy() && !p.desk.hasMail() {
			p.desk.arrived.Wait(ctx, time.Until(wake))
		}
	}
	return ctx.Err()
}

func (p *processor) readBriefing(now time.Time) {
	if news, touches := p.desk.takeBriefing(); news != p.news {
		p.news = news
		p.tracker.Update(news.EvalContext, touches, now)
	}
	if next := now.Add(p.news.interval); now.After(p.expireAt) || next.Before(p.expireAt) {
		p.tracker.Expire(now)
		p.expireAt = next
	}
}

func (p *processor) readMail() {
	for _, letter := range p.desk.takeMail() {
		switch letter.mark {
		case listBegins:
			p.tracker.BeginList()
		case listEnds:
			p.tracker.EndList(letter.at)
			p.listEnded, p.relisting, p.recallAt = true, false, time.Now().Add(recallSpacing)
		default:
			p.tracker.Observe(letter.Raw, letter.at)
		}
	}
}

// step judges a little, commits it, and says so. It fails only for good.
func (p *processor) step(ctx context.Context) error {
	p.publish()
	var batch audit.Batch
	err := p.persist(ctx, func() (err error) {
		batch, err = p.tracker.Step(ctx)
		return err
	})
	if err != nil {
		return err
	}
	p.counters.evaluations.Add(float64(batch.Evaluations))
	p.counters.evaluating.Add(batch.Busy.Seconds())
	if writes := p.writes(batch.Changes); len(writes) > 0 {
		if err := p.persist(ctx, func() error { return p.membership.Commit(ctx, p.claim, writes) }); err != nil {
			return err
		}
		p.counters.writes.Add(float64(len(writes)))
	}
	if p.listEnded && !p.tracker.HasArrivals() {
		if p.listed, p.listEnded = true, false; !p.tracker.Listing() {
			p.turn.give()
		}
	}
	p.publish()
	return nil
}

// persist repeats what fails, and shows the failure meanwhile.
func (p *processor) persist(ctx context.Context, try func() error) error {
	for failures := 1; ; failures++ {
		err := try()
		if err == nil || ledger.IsTerminal(err) {
			return err
		}
		p.desk.edit(func() { p.desk.progress.err = err })
		if !loop.Sleep(ctx, loop.Backoff(failures, firstRetry, lastRetry)) {
			return ctx.Err()
		}
	}
}

func (p *processor) writes(changes []audit.Change) []ledger.Write {
	var writes []ledger.Write
	for _, change := range changes {
		write := ledger.Write{Key: change.Key, Records: change.Records}
		if raw := change.Observed; p.fed != nil && raw != nil && raw.Digest != p.fed[raw.Key] {
			if write.Feed, p.fed[raw.Key] = raw, raw.Digest; raw.Deleted() {
				delete(p.fed, raw.Key)
			}
		}
		if write.Feed != nil || len(write.Records) > 0 {
			writes = append(writes, write)
		}
	}
	return writes
}

// publish must not be called between a step and its commit.
func (p *processor) publish() {
	next := progress{
		basis: p.news.basis, objects: p.tracker.Objects(), backlog: p.tracker.Backlog(), oldest: p.tracker.Oldest(),
		listed: p.listed, settled: p.listed && p.tracker.Evaluated(),
	}
	p.desk.edit(func() {
		if last := p.desk.progress; last.listed != next.listed || last.settled != next.settled || last.basis != next.basis {
			p.progressed.Notify()
		}
		p.desk.progress = next
	})
}

// recall fetches the objects that must be judged again and were not kept. It lists
// their namespaces beside the watch if they are few. Otherwise, or if that did not
// bring the very versions, it has the stream list anew.
func (p *processor) recall(ctx context.Context, namespaces []string) error {
	if p.recalled || len(namespaces) > fewNamespaces {
		p.recalled, p.relisting = false, true
		p.relist.Notify()
		return nil
	}
	own := listPermit{places: p.recalls}
	defer own.give()
	var fatal error
	for _, namespace := range namespaces {
		if err := own.take(ctx); err != nil {
			return err
		}
		p.counters.lists.Inc()
		// If this list fails, the stream's comes next, and reports why.
		_ = p.config.Cluster.List(ctx, p.target(namespace), func(page []object.Raw) error {
			own.answered()
			for _, raw := range page {
				p.tracker.Supply(raw, time.Now())
			}
			for fatal == nil && p.tracker.HasArrivals() {
				fatal = p.step(ctx)
			}
			return fatal
		})
		if fatal != nil {
			return fatal
		}
	}
	p.recalled, p.recallAt = true, time.Now().Add(recallSpacing)
	return nil
}
