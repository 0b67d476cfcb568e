package worker

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/audit/tracker"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// objectStore is where an objectWriter copies a stream's objects to. Each call is safe to repeat after an error.
type objectStore interface {
	// digests returns the stored objects. One that has an empty digest must be written, even if that is as a deletion.
	digests(ctx context.Context) (map[object.Key]object.Digest, error)
	// stored returns what the store keeps of an object.
	stored(raw object.Raw) object.Raw
	commit(ctx context.Context, changed []object.Raw, p *progress) error
	// noteCatchUp sets progress.caughtUpAt to the position of the last change.
	noteCatchUp(ctx context.Context, p *progress) error
}

type feedStore struct {
	ledger sliceLedger
	claim  ledger.Claim
}

func (s feedStore) digests(ctx context.Context) (map[object.Key]object.Digest, error) {
	return s.ledger.StoredFeed(ctx, s.claim)
}

func (feedStore) stored(raw object.Raw) object.Raw { return tracker.LastDuplicate(raw) }

func (s feedStore) commit(ctx context.Context, changed []object.Raw, _ *progress) error {
	return s.ledger.Commit(ctx, s.claim, feedWrites(changed))
}

func feedWrites(changed []object.Raw) []ledger.Write {
	writes := make([]ledger.Write, len(changed))
	for i := range changed {
		writes[i] = ledger.Write{Key: changed[i].Key, Feed: &changed[i]}
	}
	return writes
}

func (s feedStore) noteCatchUp(ctx context.Context, p *progress) error {
	head, err := s.ledger.FeedHead(ctx, s.claim)
	p.caughtUpAt = max(p.caughtUpAt, head)
	return err
}

type partitionStore struct {
	ledger sliceLedger
	claim  ledger.Claim
	// synced means that an earlier reader has listed the stream under its epoch.
	synced bool
}

// digests adds the objects that have findings from before the stream was partitioned. If the list lacks one, its deletion goes
// into a partition, and so an evaluator removes the findings.
func (s partitionStore) digests(ctx context.Context) (map[object.Key]object.Digest, error) {
	digests, err := s.ledger.OpenPartitions(ctx, s.claim)
	if err != nil || s.synced {
		return digests, err
	}
	return digests, s.ledger.StoredRecords(ctx, s.claim, func(key object.Key, _, _ string) {
		if _, stored := digests[key]; !stored {
			digests[key] = ""
		}
	})
}

func (partitionStore) stored(raw object.Raw) object.Raw { return raw }

func (s partitionStore) commit(ctx context.Context, changed []object.Raw, p *progress) error {
	state, err := s.ledger.CommitPartitions(ctx, s.claim, changed)
	if err == nil {
		p.overflowed = state.Overflowed
	}
	return err
}

func (s partitionStore) noteCatchUp(ctx context.Context, p *progress) error {
	state, err := s.ledger.CommitPartitions(ctx, s.claim, nil)
	if err == nil {
		p.caughtUpAt, p.overflowed = state.Head, state.Overflowed
	}
	return err
}
