package bundle

import "time"

// OPA parses and compiles all of each snapshot, so under churn the time between two grows with their size.
const (
	minInterval = time.Second
	// maxInterval leaves an OPA time to load a snapshot before ShardkeeperOPABehind counts it as behind.
	maxInterval = 10 * time.Second
	// bytesPerSecond is about a fifth of what OPA loads on one core.
	bytesPerSecond = 4 << 20
	// maxHold is the longest interval for an OPA that does not long-poll, which waits 10 s for an answer.
	maxHold = 5 * time.Second
)

// snapshot is an encoded revision.
type snapshot struct {
	*revision
	body []byte
	// size is in bytes, before compression.
	size      int
	encodedAt time.Time
}

// untilNext is how long it is until a later revision may be encoded. A change of policies waits least.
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
func (c *revisionCache) snapshotFor(p *request, next *revision) (*snapshot, time.Duration) {
	c.encoding.Lock()
	defer c.encoding.Unlock()
	if last := c.snapshot; last != nil {
		wait := last.untilNext(next, p.longPoll)
		usable := last.samePolicies(next) && last.etag != p.held && last.sequence >= p.minSequence
		switch {
		case last.etag == next.etag:
			return &snapshot{revision: next, body: last.body}, 0
		case usable && (wait > 0 || last.sequence > next.sequence):
			return last, 0
		case wait > 0:
			return nil, wait
		}
	}
	c.encodings.WithLabelValues(c.view.Name, typeSnapshot).Inc()
	began := time.Now()
	body, size := next.encodeSnapshot()
	c.snapshot = &snapshot{revision: next, body: body, size: size, encodedAt: began}
	return c.snapshot, 0
}
