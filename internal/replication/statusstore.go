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

// maxPendingBytes bounds the statuses that wait in memory while the ledger is out of reach.
const maxPendingBytes = 8 << 20

// StatusStore shares the statuses of OPAs through the ledger, since each replica hears from only some of
// them. It is safe for concurrent use.
type StatusStore struct {
	ledger *ledger.Ledger
	// changed is notified after each exchange that shows a Refusal, or the end of the last one.
	changed loop.Notifier

	mu           sync.Mutex
	pending      map[string]ledger.OPARecord
	pendingBytes int
	all          []StatusEntry
}

// StatusEntry is the status of an OPA, and when it was reported.
type StatusEntry struct {
	pool.OPAStatus
	Refusals []Refusal `json:"refusals,omitempty"`
	At       time.Time `json:"-"`
	expires  time.Time
}

// Refusal is an OPA's reason for rejecting a bundle.
type Refusal struct {
	// Mark names the version of a policy, or the data ConfigMap, that is at fault. It is empty if no bundle of ours would pass.
	Mark    string `json:"mark"`
	Line    int    `json:"line,omitempty"`
	Message string `json:"message,omitempty"`
}

func statusKey(opa pool.OPAStatus) string { return opa.ID + " " + opa.Bundle }

// NewStatusStore returns an empty StatusStore.
func NewStatusStore(l *ledger.Ledger, changed loop.Notifier) *StatusStore {
	return &StatusStore{ledger: l, changed: changed, pending: map[string]ledger.OPARecord{}}
}

// Put records an OPA's status until ttl has passed or it is put again. It does not wait for the ledger.
func (s *StatusStore) Put(opa pool.OPAStatus, ttl time.Duration, refusals ...Refusal) {
	body, _ := json.Marshal(StatusEntry{OPAStatus: opa, Refusals: refusals})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(statusKey(opa), ledger.OPARecord{Body: body, TTL: ttl})
}

func (s *StatusStore) enqueue(key string, record ledger.OPARecord) {
	if size := s.pendingBytes + len(record.Body) - len(s.pending[key].Body); size <= maxPendingBytes {
		s.pending[key], s.pendingBytes = record, size
	}
}

// LastRefusals returns those in an OPA's last status, even if that has not reached the ledger yet.
func (s *StatusStore) LastRefusals(opa pool.OPAStatus) []Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := StatusEntry{OPAStatus: opa}
	if record, waiting := s.pending[statusKey(opa)]; waiting {
		_ = json.Unmarshal(record.Body, &last)
	} else if i, found := slices.BinarySearchFunc(s.all, last, compareStatuses); found {
		last = s.all[i]
	}
	return last.Refusals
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
		s.pending, s.pendingBytes = map[string]ledger.OPARecord{}, 0
		s.mu.Unlock()

		records, err := s.ledger.ExchangeOPARecords(ctx, sent)
		earlier := s.List()
		all := mergeStatuses(earlier, records)

		s.mu.Lock()
		if err == nil {
			s.all = all
		} else {
			for key, record := range sent {
				if _, newer := s.pending[key]; !newer {
					s.enqueue(key, record)
				}
			}
		}
		s.mu.Unlock()
		refuses := func(entry StatusEntry) bool { return len(entry.Refusals) > 0 }
		if slices.ContainsFunc(earlier, refuses) || slices.ContainsFunc(all, refuses) {
			s.changed.Notify()
		}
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
		if json.Unmarshal(record.Body, &entry) == nil {
			latest[statusKey(entry.OPAStatus)] = entry
		}
	}
	return slices.SortedFunc(maps.Values(latest), compareStatuses)
}

func compareStatuses(x, y StatusEntry) int {
	return cmp.Or(cmp.Compare(x.Bundle, y.Bundle), cmp.Compare(x.ID, y.ID))
}
