package coordinator

import (
	"context"
	"encoding/json"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/manifest"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/policy"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// firstTryLimit is the CPU time for which a template can hold up the others. One that needs
	// more is a gap until it has been tried with the full limit.
	firstTryLimit = time.Second
	// compileWait is how long a round waits for the compiler, so that most edits need no plan with a gap.
	compileWait = pool.HeartbeatInterval / 2
)

// compiled is one version of the policies, ready to be published.
type compiled struct {
	documents []manifest.Document
	// source is the digest of the documents.
	source object.Digest
	set    *policy.Set
	// encoded is the pool.Policies that workers get.
	encoded []byte
	digest  string
}

// task is a function that runs in a goroutine. Its error may be read once done is closed.
type task struct {
	done chan struct{}
	err  error
}

func startTask(changed loop.Notifier, run func() error) *task {
	t := &task{done: make(chan struct{})}
	go func() {
		t.err = run()
		close(t.done)
		// A failure is retried at the pace of heartbeats.
		if t.err == nil {
			changed.Notify()
		}
	}()
	return t
}

func (t *task) ended() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// backgroundCompiler compiles beside the leader's rounds, so that no policy stops the
// heartbeat or the planning. It belongs to one goroutine, and its tasks end with their context.
type backgroundCompiler struct {
	config  Config
	changed loop.Notifier
	// passed holds what an earlier leader has tried.
	passed policy.Trials
	// latest is nil until the first compilation has ended.
	latest *compiled

	// compiling writes next. finishing gives one slow template or constraint the full limit.
	compiling, finishing *task
	next                 *compiled
	// finished means that latest lacks the result of such a trial.
	finished bool
}

// poll moves latest toward the documents with this digest. A compilation is never cancelled
// for a newer one, so that policies that keep changing are still loaded.
func (b *backgroundCompiler) poll(ctx context.Context, documents []manifest.Document, source object.Digest) error {
	if err := b.collect(); err != nil {
		return err
	}
	if b.compiling == nil && (b.latest == nil || b.latest.source != source || b.finished) {
		next, attempt := &compiled{documents: documents, source: source}, policy.TrialOptions{Known: b.passed, CPULimit: firstTryLimit}
		b.next, b.finished = next, false
		b.compiling = startTask(b.changed, func() error { return next.compile(ctx, b.config, attempt) })
		select {
		case <-b.compiling.done:
		case <-time.After(compileWait):
		}
		if err := b.collect(); err != nil {
			return err
		}
	}
	if b.compiling == nil && b.finishing == nil && !b.finished && b.latest.set.HasPendingTrials() {
		set := b.latest.set
		b.finishing = startTask(b.changed, func() error { return b.config.Compiler.FinishPendingTrial(ctx, set) })
	}
	return nil
}

// collect takes the results of the tasks that have ended.
func (b *backgroundCompiler) collect() error {
	if t := b.finishing; t != nil && t.ended() {
		if b.finishing, b.finished = nil, true; t.err != nil {
			return t.err
		}
	}
	if t := b.compiling; t != nil && t.ended() {
		if b.compiling = nil; t.err != nil {
			return t.err
		}
		b.latest, b.passed = b.next, b.next.set.Trials.Passed()
	}
	return nil
}

func (c *compiled) compile(ctx context.Context, config Config, attempt policy.TrialOptions) (err error) {
	if c.set, err = config.Compiler.CompileWith(ctx, c.documents, config.Policy, attempt); err != nil {
		return err
	}
	policies := pool.Policies{Documents: c.documents, Options: config.Policy, Interval: config.Interval, Trials: c.set.Trials}
	c.encoded, err = json.Marshal(policies)
	c.digest = string(object.Sum(c.encoded))
	return err
}
