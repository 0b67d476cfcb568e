package worker

import (
	"context"
	"errors"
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
	Room(ctx context.Context, claim ledger.Claim, constraint string) (ledger.Room, error)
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

// commit stores the writes, and returns those that did not fit. It retries until the ledger refuses them or ctx ends.
func (c committer) commit(ctx context.Context, writes []ledger.Write) (omitted []ledger.Omission, err error) {
	if len(writes) == 0 {
		return nil, nil
	}
	err = c.retry(ctx, func() (err error) {
		omitted, err = splitOmitted(c.ledger.Commit(ctx, c.claim, writes))
		return err
	})
	if err == nil {
		c.writes.Add(float64(len(writes)))
	}
	return omitted, err
}

// splitOmitted takes the result of a commit. One that has only omitted some writes has not failed.
func splitOmitted(err error) ([]ledger.Omission, error) {
	if full, isFull := errors.AsType[*ledger.FullError](err); isFull {
		return full.Omitted, nil
	}
	return nil, err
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
