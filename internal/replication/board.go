package replication

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// maxPosted bounds what waits for a ledger that is out of reach.
const maxPosted = 10000

// Board shares the states of OPAs between the replicas that hear from them. It is
// safe for concurrent use.
type Board struct {
	ledger *ledger.Ledger

	mu     sync.Mutex
	posted map[string]ledger.Notice
	all    []Posting
}

// Posting is the state of an OPA, and when that was.
type Posting struct {
	pool.OPA
	At      time.Time
	expires time.Time
}

func postingKey(opa pool.OPA) string { return opa.ID + " " + opa.Bundle }

// NewBoard returns an empty Board.
func NewBoard(l *ledger.Ledger) *Board { return &Board{ledger: l, posted: map[string]ledger.Notice{}} }

// Post shows an OPA for a time, or until it is posted again.
func (b *Board) Post(opa pool.OPA, life time.Duration) {
	body, _ := json.Marshal(opa)
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.posted) < maxPosted {
		b.posted[postingKey(opa)] = ledger.Notice{Body: body, Life: life}
	}
}

// All returns the OPAs in order.
func (b *Board) All() []Posting {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.all
}

// Run exchanges postings with the ledger until ctx ends.
func (b *Board) Run(ctx context.Context) {
	for next := true; next; next = loop.Sleep(ctx, pool.Heartbeat) {
		b.mu.Lock()
		posted := b.posted
		b.posted = map[string]ledger.Notice{}
		b.mu.Unlock()

		notices, err := b.ledger.ExchangeNotices(ctx, posted)
		all := merge(b.All(), notices)

		b.mu.Lock()
		if err == nil {
			b.all = all
		} else {
			maps.Copy(posted, b.posted)
			b.posted = posted
		}
		b.mu.Unlock()
	}
}

// merge keeps an earlier posting until it expires, even if the ledger has lost it: an OPA
// that has stopped reporting will not post it again.
func merge(earlier []Posting, notices []ledger.Notice) []Posting {
	now, latest := time.Now(), map[string]Posting{}
	for _, posting := range earlier {
		if now.Before(posting.expires) {
			latest[postingKey(posting.OPA)] = posting
		}
	}
	for _, notice := range notices {
		posting := Posting{At: now.Add(-notice.Age), expires: now.Add(notice.Life)}
		if json.Unmarshal(notice.Body, &posting.OPA) == nil {
			latest[postingKey(posting.OPA)] = posting
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(x, y Posting) int {
		return cmp.Or(cmp.Compare(x.Bundle, y.Bundle), cmp.Compare(x.ID, y.ID))
	})
}
