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

// edition is the run of revisions of one bundle, with some trusted policies omitted or none. Each revision is
// encoded once, however many OPAs ask for it.
type edition struct {
	view      replication.View
	omitted   []string
	store     *replication.Store
	encodings *prometheus.CounterVec

	mu     sync.Mutex
	latest *revision
	// superseded is of the last State that was seen to have the latest revision.
	superseded *replication.Supersession
	// history holds *revision by tag, and deltas a function that returns the bytes, by pair of tags.
	history, deltas *lru.Cache
	// outdated holds when each revision stopped being the latest, by its name.
	outdated *lru.Cache

	// encoding is held while a snapshot is made, so that churn cannot pile them up.
	encoding sync.Mutex
	snapshot *snapshot
}

func newEdition(view replication.View, omitted []string, store *replication.Store, encodings *prometheus.CounterVec) *edition {
	return &edition{
		view: view, omitted: omitted, store: store, encodings: encodings,
		history: lru.New(keptRevisions), deltas: lru.New(keptDeltas), outdated: lru.New(keptTimes),
	}
}

// current returns the latest State, and its revision, which is nil unless it is whole.
func (e *edition) current() (*replication.State, *revision) {
	e.mu.Lock()
	defer e.mu.Unlock()
	state := e.store.Current()
	content := state.Views[e.view.Name]
	if !content.Whole() {
		return state, nil
	}
	if e.latest == nil || e.latest.content != content {
		next := newRevision(e.view, content, e.omitted, e.latest)
		next.sequence = 1
		if e.latest != nil {
			next.sequence += e.latest.sequence
			e.outdated.Add(e.latest.baseName(), time.Now().Add(-e.superseded.Since()))
		}
		e.latest = next
		e.history.Add(next.tag, next)
	}
	e.superseded = state.Superseded()
	return state, e.latest
}

func (e *edition) find(t tag) *revision {
	found, _ := e.history.Get(t)
	r, _ := found.(*revision)
	return r
}

func (e *edition) delta(base, to *revision) []byte {
	e.mu.Lock()
	key := [2]tag{base.tag, to.tag}
	encode, found := e.deltas.Get(key)
	if !found {
		encode = sync.OnceValue(func() []byte {
			e.encodings.WithLabelValues(e.view.Name, typeDelta).Inc()
			return to.encodeDelta(base)
		})
		e.deltas.Add(key, encode)
	}
	e.mu.Unlock()
	return encode.(func() []byte)()
}
