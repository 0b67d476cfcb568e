package bundle

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/lru"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

// Revisions share what has not changed, so many can be kept as bases for deltas.
const (
	keptRevisions = 256
	keptDeltas    = 64
	keptTimes     = 16384
)

// revisionCache is the run of revisions of one bundle, with some trusted policies omitted or none. Each revision is
// encoded once, however many OPAs ask for it.
type revisionCache struct {
	view      replication.View
	omitted   []string
	store     *replication.Store
	encodings *prometheus.CounterVec

	mu     sync.Mutex
	latest *revision
	// superseded is of the last State that was seen to have the latest revision.
	superseded *replication.SupersededSignal
	// history holds *revision by tag, and deltas a function that returns the bytes, by pair of tags.
	history, deltas *lru.Cache
	// supersededAt holds when each revision stopped being the latest, by its name.
	supersededAt *lru.Cache

	// encoding is held while a snapshot is made, so that churn cannot pile them up.
	encoding sync.Mutex
	snapshot *snapshot
}

func newRevisionCache(view replication.View, omitted []string, store *replication.Store, encodings *prometheus.CounterVec) *revisionCache {
	return &revisionCache{
		view: view, omitted: omitted, store: store, encodings: encodings,
		history: lru.New(keptRevisions), deltas: lru.New(keptDeltas), supersededAt: lru.New(keptTimes),
	}
}

// current returns the latest State, and its revision, which is nil unless it is whole.
func (c *revisionCache) current() (*replication.State, *revision) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.store.Current()
	content := state.Views[c.view.Name]
	if !content.Complete() {
		return state, nil
	}
	if c.latest == nil || c.latest.content != content {
		next := newRevision(c.view, content, c.omitted, c.latest)
		next.sequence = 1
		if c.latest != nil {
			next.sequence += c.latest.sequence
			c.supersededAt.Add(c.latest.baseName(), time.Now().Add(-c.superseded.Since()))
		}
		c.latest = next
		c.history.Add(next.etag, next)
	}
	c.superseded = state.Superseded()
	return state, c.latest
}

func (c *revisionCache) find(t etag) *revision {
	found, _ := c.history.Get(t)
	r, _ := found.(*revision)
	return r
}

func (c *revisionCache) delta(base, to *revision) []byte {
	c.mu.Lock()
	key := [2]etag{base.etag, to.etag}
	encode, found := c.deltas.Get(key)
	if !found {
		encode = sync.OnceValue(func() []byte {
			c.encodings.WithLabelValues(c.view.Name, typeDelta).Inc()
			return to.encodeDelta(base)
		})
		c.deltas.Add(key, encode)
	}
	c.mu.Unlock()
	return encode.(func() []byte)()
}
