package bundle

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// Revisions share the objects that have not changed, so many can be kept as bases for deltas.
	keptRevisions     = 256
	keptDeltas        = 64
	keptTimes         = 16384
	keptPartialCaches = 8
)

// bundle holds the revisions of one view.
type bundle struct {
	view      replication.View
	store     replication.StateReader
	encodings *prometheus.CounterVec
	// requested means that some OPA has asked this replica for the bundle.
	requested atomic.Bool
	// full is for OPAs that take every policy.
	full *revisionCache

	mu sync.Mutex
	// partial is keyed by the marks of what each omits.
	partial *lru.Cache[string, *revisionCache]
}

func newBundle(view replication.View, store replication.StateReader, encodings *prometheus.CounterVec) *bundle {
	b := &bundle{view: view, store: store, encodings: encodings}
	b.full = b.newCache(nil)
	b.partial, _ = lru.New[string, *revisionCache](keptPartialCaches)
	return b
}

func (b *bundle) partialCache(omitted []string) *revisionCache {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := strings.Join(omitted, "")
	cache, found := b.partial.Get(key)
	if !found {
		cache = b.newCache(omitted)
		b.partial.Add(key, cache)
	}
	return cache
}

// revisionCache holds the recent revisions of a bundle that omit the same policies. It encodes each
// snapshot and delta once, however many OPAs ask for it.
type revisionCache struct {
	bundle *bundle
	// omitted holds the marks of unverified policies, and unreadyMark if it is for OPAs that are not ready yet.
	omitted []string

	mu     sync.Mutex
	latest *revision
	// superseded belongs to the last State that was seen to have the latest revision.
	superseded *replication.SupersededSignal
	history    *lru.Cache[etag, *revision]
	// deltas is keyed by the ETags of the base and the result.
	deltas *lru.Cache[[2]etag, func() []byte]
	// supersededAt holds when each revision stopped being the latest, by its baseName.
	supersededAt *lru.Cache[string, time.Time]

	// snapshotMu is held while a snapshot is encoded, so that churn cannot start many at once.
	snapshotMu sync.Mutex
	snapshot   *snapshot
}

func (b *bundle) newCache(omitted []string) *revisionCache {
	c := &revisionCache{bundle: b, omitted: omitted}
	c.history, _ = lru.New[etag, *revision](keptRevisions)
	c.deltas, _ = lru.New[[2]etag, func() []byte](keptDeltas)
	c.supersededAt, _ = lru.New[string, time.Time](keptTimes)
	return c
}

// current returns the latest State and its revision, which is nil until every source has been read.
func (c *revisionCache) current() (*replication.State, *revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.bundle.store.Current()
	content := state.Views[c.bundle.view.Name]
	if !content.Complete() {
		return state, nil
	}
	if last := c.latest; last == nil || last.content != content {
		c.latest = newRevision(c.bundle.view, content, c.omitted, last)
		c.history.Add(c.latest.etag, c.latest)
		if last != nil {
			now := time.Now()
			c.supersededAt.Add(last.baseName(), now.Add(-c.superseded.Age(now)))
		}
	}
	c.superseded = state.Superseded
	return state, c.latest
}

// find returns nil for an unknown ETag.
func (c *revisionCache) find(t etag) *revision {
	found, _ := c.history.Get(t)
	return found
}

func (c *revisionCache) delta(base, to *revision) []byte {
	c.mu.Lock()
	key := [2]etag{base.etag, to.etag}
	encode, found := c.deltas.Get(key)
	if !found {
		encode = sync.OnceValue(func() []byte {
			c.bundle.encodings.WithLabelValues(to.bundle, typeDelta).Inc()
			return to.encodeDelta(base)
		})
		c.deltas.Add(key, encode)
	}
	c.mu.Unlock()
	return encode()
}
