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

// maxPendingStatuses bounds what waits for a ledger that is out of reach.
const maxPendingStatuses = 10000

// StatusStore shares the states of OPAs between the replicas that hear from them. It is
// safe for concurrent use.
type StatusStore struct {
	ledger *ledger.Ledger

	mu      sync.Mutex
	pending map[string]ledger.OPARecord
	all     []StatusEntry
}

// StatusEntry is the state of an OPA, and when that was.
type StatusEntry struct {
	pool.OPAStatus
	At      time.Time
	expires time.Time
}

func statusKey(opa pool.OPAStatus) string { return opa.ID + " " + opa.Bundle }

// NewStatusStore returns an empty Board.
func NewStatusStore(l *ledger.Ledger) *StatusStore {
	return &StatusStore{ledger: l, pending: map[string]ledger.OPARecord{}}
}

// Put shows an OPA for a time, or until it is posted again.
func (s *StatusStore) Put(opa pool.OPAStatus, life time.Duration) {
	body, _ := json.Marshal(opa)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) < maxPendingStatuses {
		s.pending[statusKey(opa)] = ledger.OPARecord{Body: body, TTL: life}
	}
}

// List returns the OPAs in order.
func (s *StatusStore) List() []StatusEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all
}

// Run exchanges postings with the ledger until ctx ends.
func (s *StatusStore) Run(ctx context.Context) {
	for next := true; next; next = loop.Sleep(ctx, pool.HeartbeatInterval) {
		s.mu.Lock()
		posted := s.pending
		s.pending = map[string]ledger.OPARecord{}
		s.mu.Unlock()

		notices, err := s.ledger.ExchangeOPARecords(ctx, posted)
		all := mergeStatuses(s.List(), notices)

		s.mu.Lock()
		if err == nil {
			s.all = all
		} else {
			maps.Copy(posted, s.pending)
			s.pending = posted
		}
		s.mu.Unlock()
	}
}

// mergeStatuses keeps an earlier posting until it expires, even if the ledger has lost it: an OPA
// that has stopped reporting will not post it again.
func mergeStatuses(earlier []StatusEntry, notices []ledger.OPARecord) []StatusEntry {
	now, latest := time.Now(), map[string]StatusEntry{}
	for _, posting := range earlier {
		if now.Before(posting.expires) {
			latest[statusKey(posting.OPAStatus)] = posting
		}
	}
	for _, notice := range notices {
		posting := StatusEntry{At: now.Add(-notice.Age), expires: now.Add(notice.TTL)}
		if json.Unmarshal(notice.Body, &posting.OPAStatus) == nil {
			latest[statusKey(posting.OPAStatus)] = posting
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(x, y StatusEntry) int {
		return cmp.Or(cmp.Compare(x.Bundle, y.Bundle), cmp.Compare(x.ID, y.ID))
	})
}
