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

// maxPendingStatuses bounds the statuses that wait in memory while the ledger is out of reach.
const maxPendingStatuses = 10000

// StatusStore shares the statuses of OPAs through the ledger, since each replica hears from only some of
// them. It is safe for concurrent use.
type StatusStore struct {
	ledger *ledger.Ledger

	mu      sync.Mutex
	pending map[string]ledger.OPARecord
	all     []StatusEntry
}

// StatusEntry is the status of an OPA, and when it was reported.
type StatusEntry struct {
	pool.OPAStatus
	At      time.Time
	expires time.Time
}

func statusKey(opa pool.OPAStatus) string { return opa.ID + " " + opa.Bundle }

// NewStatusStore returns an empty StatusStore.
func NewStatusStore(l *ledger.Ledger) *StatusStore {
	return &StatusStore{ledger: l, pending: map[string]ledger.OPARecord{}}
}

// Put records an OPA's status until ttl has passed or it is put again. It does not wait for the ledger.
func (s *StatusStore) Put(opa pool.OPAStatus, ttl time.Duration) {
	body, _ := json.Marshal(opa)
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) < maxPendingStatuses {
		s.pending[statusKey(opa)] = ledger.OPARecord{Body: body, TTL: ttl}
	}
}

// List returns the statuses from all replicas, ordered by bundle and ID.
func (s *StatusStore) List() []StatusEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all
}

// Run exchanges statuses with the ledger until ctx ends.
func (s *StatusStore) Run(ctx context.Context) {
	for ; ctx.Err() == nil; loop.Sleep(ctx, pool.HeartbeatInterval) {
		s.mu.Lock()
		sent := s.pending
		s.pending = map[string]ledger.OPARecord{}
		s.mu.Unlock()

		records, err := s.ledger.ExchangeOPARecords(ctx, sent)
		all := mergeStatuses(s.List(), records)

		s.mu.Lock()
		if err == nil {
			s.all = all
		} else {
			maps.Copy(sent, s.pending)
			s.pending = sent
		}
		s.mu.Unlock()
	}
}

// mergeStatuses keeps an earlier entry until it expires, even if the ledger has lost it. An OPA that
// has stopped reporting would otherwise vanish from the list instead of showing as failed.
func mergeStatuses(earlier []StatusEntry, records []ledger.OPARecord) []StatusEntry {
	now := time.Now()
	latest := map[string]StatusEntry{}
	for _, entry := range earlier {
		if now.Before(entry.expires) {
			latest[statusKey(entry.OPAStatus)] = entry
		}
	}
	for _, record := range records {
		entry := StatusEntry{At: now.Add(-record.Age), expires: now.Add(record.TTL)}
		if json.Unmarshal(record.Body, &entry.OPAStatus) == nil {
			latest[statusKey(entry.OPAStatus)] = entry
		}
	}
	return slices.SortedFunc(maps.Values(latest), func(x, y StatusEntry) int {
		return cmp.Or(cmp.Compare(x.Bundle, y.Bundle), cmp.Compare(x.ID, y.ID))
	})
}
