package ledger

import (
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
)

// The errors for the codes that scripts return.
var (
	// ErrFenced means that the caller's term, epoch, feed token or plan revision has been replaced.
	ErrFenced = errors.New("fenced: the ledger has moved on")
	// ErrNewIncarnation means that Redis was emptied, has lost writes, or held a damaged ledger.
	ErrNewIncarnation = errors.New("the ledger has a new incarnation")
	// ErrNotMember means that the worker has expired, or another has taken its ID.
	ErrNotMember = errors.New("this worker is no longer a member")
	// ErrIDInUse means that a live worker has the ID.
	ErrIDInUse = errors.New("another worker uses this --id")
	// ErrLogTrimmed means that a reader of a feed's log, or of the journal, is too far behind to catch up.
	ErrLogTrimmed = errors.New("the log no longer reaches back to this position")
)

// IsTerminal reports whether the caller has lost its right to make the call, so that a retry cannot succeed.
func IsTerminal(err error) bool {
	return errors.Is(err, ErrFenced) || errors.Is(err, ErrNewIncarnation) || errors.Is(err, ErrNotMember)
}

// Ledger is one pool's keys in one Redis. It is safe for concurrent use.
type Ledger struct {
	keys   keys
	limits limits
	*connection
	listeners listeners
	// scripts caches a *redis.Script for each text, so that none is hashed twice.
	scripts sync.Map
	// codecs caches the latest *codec of each partitioned stream.
	codecs sync.Map
	// guard may be nil. lastPlan is the latest plan that Read has seen, for the guard to check.
	guard    Guard
	lastPlan atomic.Pointer[Plan]
	// storeWrites counts the calls of Term.Save.
	storeWrites atomic.Int64
}

// limits are fields so that tests can lower them.
type limits struct {
	// feedLogLength is how many changes a follower can be behind before it must load the feed again.
	feedLogLength int
	// journalBytes is how much of the latest changes to findings is kept, under the plans that this process publishes.
	journalBytes int
	// constraintBytes is how much one constraint's findings may take, if Redis has no maxmemory.
	constraintBytes int
	// pageSize is the most entries that one script reads.
	pageSize int
	// partitionSlack is about the largest workload whose Pods stay in one partition of a small kind.
	partitionSlack int
}

func newLedger(pool string, c *connection) *Ledger {
	return &Ledger{
		keys: newKeys(pool), connection: c,
		limits: limits{feedLogLength: 10000, journalBytes: DefaultHistoryBytes, constraintBytes: 256 << 20, pageSize: MaxPageSize,
			partitionSlack: 64},
	}
}

// IsEmbedded reports whether the ledger is in this process's memory, and so ends with it.
func (l *Ledger) IsEmbedded() bool { return l.embedded != nil }

// NewToken returns a random name. Unlike a counter, it cannot recur after a rewind.
func NewToken() string { return rand.Text()[:16] }
