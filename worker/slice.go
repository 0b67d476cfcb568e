package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/audit"
	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// Waits after a failure.
const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// runner keeps one slice going for as long as its claim lasts.
type runner struct {
	*session
	slice    pool.Slice
	streamID string
	claim    ledger.Claim
	stop     context.CancelFunc
	log      *slog.Logger
	counters shardCounters

	desk          *eventQueue
	turn          listPermit
	streamTrouble loop.ErrorTracker
}

func (s *session) start(ctx context.Context, slice pool.Slice, claim ledger.Claim) *runner {
	ctx, stop := context.WithCancel(ctx)
	r := &runner{
		session: s, slice: slice, streamID: slice.Stream.ID(), claim: claim, stop: stop,
		log: s.config.Log.With("slice", slice.ID), counters: s.metrics.forShard(slice.Shard),
		desk: newEventQueue(), turn: listPermit{places: s.lists},
	}
	s.running.Go(func() {
		for failures := 1; ; failures++ {
			err := r.attempt(ctx)
			if ctx.Err() != nil || s.endsSession(err) {
				return
			}
			// Being fenced is how a handover begins: the next plan will stop this runner.
			if errors.Is(err, ledger.ErrFenced) {
				err = nil
			}
			r.desk.reset(err)
			loop.Sleep(ctx, loop.Backoff(failures, firstRetry, lastRetry))
		}
	})
	return r
}

// attempt starts from what the ledger holds, and goes on until it cannot write.
func (r *runner) attempt(ctx context.Context) error {
	news, err := r.awaitBriefing(ctx)
	if err != nil {
		return err
	}
	p := &processor{runner: r, relist: loop.NewNotifier()}
	p.tracker = audit.NewTracker(r.claim.Kind, r.bench, liveReader{r})
	defer p.tracker.Close()
	if err := p.restore(ctx); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var streaming sync.WaitGroup
	defer r.turn.give()
	defer streaming.Wait()
	defer stop()
	receiver := sink{runner: r, duplicates: newDuplicateDetector(r.slice.Stream.Resource), relist: p.relist}
	stream := &kube.Reflector{
		Client: r.config.Cluster, Target: r.target(r.slice.Namespace), Sink: receiver, Added: receiver.Added,
		PollInterval: news.interval, Relist: p.relist,
	}
	streaming.Go(func() { stream.Run(ctx) })
	return p.run(ctx)
}

func (r *runner) target(namespace string) kube.Target {
	target := kube.Select(r.slice.Stream.Resource, r.slice.Stream.Selection)
	target.Namespace, target.Mask = cmp.Or(namespace, target.Namespace), r.slice.Stream.Mask
	return target
}

// liveReader asks the API server for a slice's Tracker.
type liveReader struct{ *runner }

func (r liveReader) Namespace(ctx context.Context, name string) (object.Raw, error) {
	return r.config.Cluster.Get(ctx, object.Namespaces(), object.Key{Name: name})
}

func (r liveReader) Objects(ctx context.Context, namespace string) (map[object.Key]bool, error) {
	target, found := r.target(namespace), map[object.Key]bool{}
	target.MetadataOnly = true
	r.counters.lists.Inc()
	err := r.config.Cluster.List(ctx, target, func(page []object.Raw) error {
		for _, raw := range page {
			found[raw.Key] = true
		}
		return nil
	})
	return found, err
}

// awaitBriefing also waits for the slice's inputs, which spares it a second list.
// A slice that is itself an input cannot.
func (r *runner) awaitBriefing(ctx context.Context) (*ruleUpdate, error) {
	for {
		news, _ := r.desk.takeBriefing()
		if news != nil && (r.slice.Stream.Feed != "" || !slices.ContainsFunc(news.Rules, func(rule audit.Rule) bool { return rule.Hold == audit.Waiting })) {
			return news, nil
		}
		if !r.desk.arrived.Wait(ctx, time.Minute) {
			return nil, ctx.Err()
		}
	}
}
