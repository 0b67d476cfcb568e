package worker

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// sliceLedger is the part of a *ledger.Session that slices use.
type sliceLedger interface {
	Commit(ctx context.Context, claim ledger.Claim, writes []ledger.Write) error
	StoredRecords(ctx context.Context, claim ledger.Claim, visit func(key object.Key, constraint, digest string)) error
	StoredFeed(ctx context.Context, claim ledger.Claim) (map[object.Key]object.Digest, error)
	FeedHead(ctx context.Context, claim ledger.Claim) (int64, error)
	FeedEntries(ctx context.Context, claim ledger.Claim, keys []object.Key) ([]object.Raw, error)
	OpenPartitions(ctx context.Context, claim ledger.Claim) (map[object.Key]object.Digest, error)
	CommitPartitions(ctx context.Context, claim ledger.Claim, objects []object.Raw) (ledger.PartitionsState, error)
	Partition(claim ledger.Claim) ledger.Partition
}

// committer is one stage's access to the ledger, and to the slice's status.
//
// The stages of a slice commit independently. That is safe because they write different keys, and each repeats a
// failed commit before it makes another. The ledger.Session numbers the commits of all, and so refuses any that arrives late.
type committer struct {
	ledger sliceLedger
	claim  ledger.Claim
	stage  stage
	status *sliceStatus
	writes prometheus.Counter
}

// commit stores the writes. It retries until the ledger refuses them or ctx ends.
func (c committer) commit(ctx context.Context, writes []ledger.Write) error {
	if len(writes) == 0 {
		return nil
	}
	if err := c.retry(ctx, func() error { return c.ledger.Commit(ctx, c.claim, writes) }); err != nil {
		return err
	}
	c.writes.Add(float64(len(writes)))
	return nil
}

// retry calls try until it succeeds, the ledger refuses it, or ctx ends. Meanwhile the slice reports the failure.
func (c committer) retry(ctx context.Context, try func() error) error {
	for failures := 1; ; failures++ {
		err := try()
		if err == nil || ledger.IsTerminal(err) {
			return err
		}
		c.status.setError(c.stage, err)
		if !backOff(ctx, failures) {
			return ctx.Err()
		}
	}
}

func (c committer) advance(p progress) { c.status.advance(c.stage, p) }

// backOff sleeps after a number of consecutive failures. It reports false when ctx has ended.
func backOff(ctx context.Context, failures int) bool {
	return loop.Sleep(ctx, loop.Backoff(failures, 100*time.Millisecond, 2*time.Second))
}
