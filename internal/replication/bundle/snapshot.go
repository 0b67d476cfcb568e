package bundle

import (
	"time"
)

// OPA parses and compiles all of each snapshot, so under churn the time between two grows with their size.
const (
	minInterval = time.Second
	// maxInterval leaves an OPA time to load a snapshot before the alert ShardkeeperOPABehind counts it as behind.
	maxInterval = 10 * time.Second
	// bytesPerSecond is about a fifth of what OPA loads on one core.
	bytesPerSecond = 4 << 20
	// maxHold is the longest interval for an OPA that does not long-poll, which times out after 10 s.
	maxHold = 5 * time.Second
)

// snapshot is the last one that a revisionCache has encoded.
type snapshot struct {
	response
	// size is in bytes, before compression.
	size      int
	encodedAt time.Time
}

// untilNext is how long it is until a later revision may be encoded. A change of policies has the shortest wait.
func (s *snapshot) untilNext(next *revision, longPoll bool) time.Duration {
	interval := min(max(time.Duration(s.size)*time.Second/bytesPerSecond, minInterval), maxInterval)
	switch {
	case !s.samePolicies(next):
		interval = minInterval
	case !longPoll:
		interval = min(interval, maxHold)
	}
	return interval - time.Since(s.encodedAt)
}

// snapshotFor returns a snapshot that moves an OPA towards next, or else how long to wait for
// one. All OPAs share the last snapshot until the next is due.
func (c *revisionCache) snapshotFor(r *request, next *revision) (*response, time.Duration) {
	c.snapshotMu.Lock()
	defer c.snapshotMu.Unlock()
	if last := c.snapshot; last != nil {
		wait := last.untilNext(next, r.wait > 0)
		usable := last.samePolicies(next) && last.etag != r.held && last.sequence >= r.client.minSequence
		switch {
		case last.etag == next.etag:
			return &response{revision: next, kind: typeSnapshot, body: last.body}, 0
		case usable && (wait > 0 || last.sequence > next.sequence):
			return &last.response, 0
		case wait > 0:
			return nil, wait
		}
	}
	c.bundle.encodings.WithLabelValues(next.bundle, typeSnapshot).Inc()
	began := time.Now()
	body, size := next.encodeSnapshot()
	c.snapshot = &snapshot{response: response{revision: next, kind: typeSnapshot, body: body}, size: size, encodedAt: began}
	return &c.snapshot.response, 0
}
