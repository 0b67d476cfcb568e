package bundle

import (
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// cacheBytes bounds a bundle's history, and also its deltas. Its partial caches together get as much again.
	cacheBytes        = 32 << 20
	keptDeltas        = 64
	keptTimes         = 16384
	keptPartialCaches = 8
	// partialCacheTTL outlasts the time between two polls of a live OPA.
	partialCacheTTL = livenessTimeout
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
	// partial is keyed by variant.key.
	partial *lru.Cache[string, *revisionCache]
}

func newBundle(view replication.View, store replication.StateReader, encodings *prometheus.CounterVec) *bundle {
	b := &bundle{view: view, store: store, encodings: encodings}
	b.full = b.newCache(variant{}, cacheBytes)
	b.partial, _ = lru.New[string, *revisionCache](keptPartialCaches)
	return b
}

func (b *bundle) partialCache(v variant) *revisionCache {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := v.key()
	cache, found := b.partial.Get(key)
	if !found {
		cache = b.newCache(v, cacheBytes/keptPartialCaches)
		b.partial.Add(key, cache)
	}
	cache.usedAt = time.Now()
	return cache
}

// dropIdleCaches frees the partial caches that no OPA uses, since each holds an old copy of everything.
func (b *bundle) dropIdleCaches() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if _, oldest, found := b.partial.GetOldest(); !found || time.Since(oldest.usedAt) < partialCacheTTL {
			return
		}
		b.partial.RemoveOldest()
	}
}

// find looks for a revision in every cache. It returns nil for an unknown ETag.
func (b *bundle) find(t etag) *revision {
	for _, cache := range append(b.partial.Values(), b.full) {
		if found := cache.find(t); found != nil {
			return found
		}
	}
	return nil
}

// revisionCache holds the recent revisions of one variant of a bundle. It encodes each
// snapshot and delta once, however many OPAs ask for it.
type revisionCache struct {
	bundle  *bundle
	variant variant
	// usedAt is guarded by bundle.mu.
	usedAt time.Time

	mu     sync.Mutex
	latest *revision
	// superseded belongs to the last State that was seen to have the latest revision.
	superseded *replication.SupersededSignal
	history    history
	// deltas is keyed by the ETags of the base and the result.
	deltas *lru.Cache[[2]etag, *delta]
	// supersededAt holds when each revision stopped being the latest, by its baseName.
	supersededAt *lru.Cache[string, time.Time]

	// snapshotMu is held while a snapshot is encoded, so that churn cannot start many at once.
	snapshotMu sync.Mutex
	snapshot   *snapshot
}

type delta struct {
	encode func() []byte
	// bytes is zero until it has been encoded.
	bytes int
}

func (b *bundle) newCache(v variant, maxBytes int) *revisionCache {
	c := &revisionCache{bundle: b, variant: v, history: history{maxBytes: maxBytes}}
	c.deltas, _ = lru.New[[2]etag, *delta](keptDeltas)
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
	if last := c.latest; last == nil || last.source != content {
		c.latest = newRevision(c.bundle.view, content, c.variant, last)
		if last != nil {
			c.history.add(last, c.latest)
			now := time.Now()
			c.supersededAt.Add(last.baseName(), now.Add(-c.superseded.Age(now)))
		}
	}
	c.superseded = state.Superseded
	return state, c.latest
}

// find returns nil for an unknown ETag.
func (c *revisionCache) find(t etag) *revision {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && c.latest.etag == t {
		return c.latest
	}
	return c.history.find(t)
}

func (c *revisionCache) delta(base, to *revision) []byte {
	c.mu.Lock()
	key := [2]etag{base.etag, to.etag}
	d, found := c.deltas.Get(key)
	if !found {
		d = &delta{}
		d.encode = sync.OnceValue(func() []byte {
			c.bundle.encodings.WithLabelValues(to.bundle, typeDelta).Inc()
			body := to.encodeDelta(base)
			c.chargeDelta(d, cap(body))
			return body
		})
		c.deltas.Add(key, d)
	}
	c.mu.Unlock()
	return d.encode()
}

// chargeDelta records a delta's size, and drops the least recently used ones that no longer fit. The last one always stays,
// so that OPAs share even a huge one.
func (c *revisionCache) chargeDelta(d *delta, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d.bytes = bytes
	total := 0
	for _, kept := range c.deltas.Values() {
		total += kept.bytes
	}
	for total > c.history.maxBytes && c.deltas.Len() > 1 {
		_, oldest, _ := c.deltas.RemoveOldest()
		total -= oldest.bytes
	}
}
