// Package bundle serves a replica.Store to stock OPAs, as paced snapshots or, if asked to, as deltas.
//
// A bundle is served once all its sources have been read. It never moves an OPA backwards, and never
// takes away what still exists. An ETag stands for content, so any replica can answer any OPA. Who
// may ask is left to callers.
package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/utils/lru"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// contentType must be exact, or OPA stops long polling.
	contentType = "application/vnd.openpolicyagent.bundles"
	// maxLongPoll makes an OPA report its status before it counts as silent.
	maxLongPoll = livenessTimeout - time.Minute
	// maxOpen bounds the requests that one replica holds, which cost about 40 KiB each.
	maxOpen = 4000
	// keptPartialCaches bounds those of one bundle that omit policies.
	keptPartialCaches = 8

	typeDelta    = "delta"
	typeSnapshot = "snapshot"
)

// Server serves every view of a Store as a bundle.
type Server struct {
	store    *replication.Store
	statuses *replication.StatusStore
	bundles  map[string]*bundle
	waiting  *regexp.Regexp
	open     atomic.Int64

	answers *prometheus.CounterVec
	pollers prometheus.Gauge
}

type bundle struct {
	replication.View
	full *revisionCache
	// requested means that some OPA has asked this replica for it.
	requested atomic.Bool

	mu sync.Mutex
	// partial holds *edition by the marks of what they omit.
	partial *lru.Cache
}

// NewServer returns a Server, which posts status reports on the board.
func NewServer(store *replication.Store, views []replication.View, board *replication.StatusStore, registry prometheus.Registerer) *Server {
	metrics, labels := promauto.With(registry), []string{"bundle", "type"}
	encodings := metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_encodings_total", Help: "Snapshots and deltas that were encoded."}, labels)
	s := &Server{
		store: store, statuses: board, bundles: map[string]*bundle{}, waiting: regexp.MustCompile(`\bwait=(\d{1,9})`),
		answers: metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_downloads_total", Help: "Snapshots and deltas that were sent."}, labels),
		pollers: metrics.NewGauge(prometheus.GaugeOpts{Name: "shardkeeper_bundle_requests", Help: "Requests for bundles that are open."}),
	}
	for _, view := range views {
		s.bundles[view.Name] = &bundle{View: view, full: newRevisionCache(view, nil, store, encodings), partial: lru.New(keptPartialCaches)}
	}
	return s
}

// request is one request.
type request struct {
	*bundle
	clientState
	held             etag
	deltas, longPoll bool
	// storeIsFresh means that the Store is known to be no older than what the OPA holds.
	storeIsFresh bool
}

// response is a revision, encoded for one OPA.
type response struct {
	*revision
	kind string
	body []byte
}

// ServeBundle answers a request for the bundle with a name.
func (s *Server) ServeBundle(w http.ResponseWriter, r *http.Request, name string) {
	b := s.bundles[name]
	if b == nil {
		http.Error(w, "there is no such bundle; the default one is "+replication.DefaultView, http.StatusNotFound)
		return
	}
	b.requested.Store(true)
	defer s.open.Add(-1)
	if s.open.Add(1) > maxOpen {
		respondUnavailable(w, fmt.Sprintf("this replica holds %d requests for bundles already; add coordinators", maxOpen))
		return
	}
	s.pollers.Inc()
	defer s.pollers.Dec()
	talk, _ := r.Context().Value(connStateKey{}).(*connState)
	prefer := strings.Join(r.Header.Values("Prefer"), ";")
	p := &request{bundle: b, clientState: talk.get(name), held: parseETag(r.Header.Get("If-None-Match"))}
	p.deltas = !p.observe(p.held) && b.Deltas && strings.Contains(prefer, typeDelta) && p.rejectedDeltas < maxRejectedDeltas
	p.storeIsFresh = p.held == etag{} || p.held == p.to
	p.from, p.to, p.delta, p.offered = p.held, p.held, false, nil
	defer func() { talk.set(name, p.clientState) }()

	var wait time.Duration
	if found := s.waiting.FindStringSubmatch(prefer); found != nil {
		seconds, _ := strconv.Atoi(found[1])
		wait = min(time.Duration(seconds)*time.Second, maxLongPoll)
	}
	p.longPoll = wait > 0
	next, err := s.await(r.Context(), p, wait)
	switch {
	case err != nil:
		respondUnavailable(w, "not ready: "+err.Error())
	case next == nil:
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("ETag", p.held.String())
		w.WriteHeader(http.StatusNotModified)
	default:
		s.send(w, p, next)
	}
}

// respondUnavailable closes the connection, since another replica may do better.
func respondUnavailable(w http.ResponseWriter, why string) {
	w.Header().Set("Connection", "close")
	w.Header().Set("Retry-After", "1")
	http.Error(w, why, http.StatusServiceUnavailable)
}

// await returns a revision that the OPA lacks, or nil once the wait is over.
func (s *Server) await(ctx context.Context, p *request, wait time.Duration) (*response, error) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		from, state, next := p.selectRevision()
		if next != nil && !p.storeIsFresh {
			// Another replica may have given the OPA something that this one has yet to see.
			if _, err := s.store.Refresh(ctx); err != nil {
				return nil, err
			}
			p.storeIsFresh = true
			continue
		}
		changed, expired := state.Superseded().Done(), timeout.C
		var due <-chan time.Time
		err := p.checkServable(from, state, next)
		if err == nil && next.etag != p.held {
			found, delay := p.encode(from, next)
			if found != nil {
				return found, nil
			}
			// A change of policies shortens the delay, so it is worked out again.
			changed, due = nil, time.After(min(delay, minInterval))
			if !p.longPoll {
				// After a 304, this OPA would not ask again for a minute or more.
				expired = nil
			}
		}
		select {
		case <-changed:
		case <-due:
		case <-expired:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}

// encode returns a delta or a snapshot, or else how long it is until a snapshot is due.
func (r *request) encode(from *revisionCache, next *revision) (*response, time.Duration) {
	if r.source != from {
		r.source, r.minSequence = from, next.sequence
		if r.held == (etag{}) {
			r.minSequence = 0
		}
	}
	if base := from.find(r.held); r.deltas && base != nil && next.deltaAppliesTo(base) {
		return &response{revision: next, kind: typeDelta, body: from.delta(base, next)}, 0
	}
	found, delay := from.snapshotFor(r, next)
	if found == nil {
		return nil, delay
	}
	return &response{revision: found.revision, kind: typeSnapshot, body: found.body}, 0
}

func (r *request) selectRevision() (*revisionCache, *replication.State, *revision) {
	from := r.full
	state, next := from.current()
	if next == nil {
		return from, state, nil
	}
	omitted := r.omit(next.unverified, r.held)
	if (r.held == etag{} || r.held.has(unreadyMark)) && len(omitted)+len(next.missing) > 0 {
		omitted = append(omitted, unreadyMark)
	}
	if len(omitted) > 0 {
		from = r.partialCache(omitted)
		state, next = from.current()
	}
	return from, state, next
}

func (b *bundle) partialCache(omitted []string) *revisionCache {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := strings.Join(omitted, "")
	found, known := b.partial.Get(key)
	if !known {
		found = newRevisionCache(b.View, omitted, b.full.store, b.full.encodings)
		b.partial.Add(key, found)
	}
	return found.(*revisionCache)
}

// checkServable says why an OPA is better off with what it has.
func (r *request) checkServable(from *revisionCache, state *replication.State, next *revision) error {
	switch content := state.Views[r.Name]; {
	case next == nil && content.Unresolved:
		return errors.New("the pool has not worked out what to replicate yet")
	case next == nil:
		return fmt.Errorf("these have not been read yet: %s", strings.Join(content.Unsynced, ", "))
	case r.held == etag{} && next.allPoliciesBroken():
		return fmt.Errorf("every policy is broken, such as %s", next.missingPolicies[0])
	case r.held == etag{}:
		return nil
	case state.Stale:
		return errors.New("the ledger is out of reach or being rebuilt, so nothing is known of changes")
	}
	if lost, found := next.wouldLose(r.held, cmp.Or(from.find(r.held), r.full.find(r.held))); found {
		return fmt.Errorf("%s cannot be served, and its last good version is known only to this OPA", lost)
	}
	return nil
}

func (s *Server) send(w http.ResponseWriter, p *request, next *response) {
	p.to, p.delta, p.offered = next.etag, next.kind == typeDelta, slices.DeleteFunc(slices.Clone(next.unverified), p.held.has)
	p.minSequence = next.sequence + 1
	s.answers.WithLabelValues(p.Name, next.kind).Inc()
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(next.body)))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("ETag", next.String())
	_, _ = w.Write(next.body)
}
