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
	// longestWait makes an OPA report its status before it counts as silent.
	longestWait = silentAfter - time.Minute
	// maxOpen bounds the requests that one replica holds, which cost about 40 KiB each.
	maxOpen = 4000
	// keptEditions bounds those of one bundle that omit policies.
	keptEditions = 8

	typeDelta    = "delta"
	typeSnapshot = "snapshot"
)

// Server serves every view of a Store as a bundle.
type Server struct {
	store   *replication.Store
	board   *replication.Board
	bundles map[string]*bundle
	waiting *regexp.Regexp
	open    atomic.Int64

	answers *prometheus.CounterVec
	pollers prometheus.Gauge
}

type bundle struct {
	replication.View
	full *edition
	// requested means that some OPA has asked this replica for it.
	requested atomic.Bool

	mu sync.Mutex
	// partial holds *edition by the marks of what they omit.
	partial *lru.Cache
}

// NewServer returns a Server, which posts status reports on the board.
func NewServer(store *replication.Store, views []replication.View, board *replication.Board, registry prometheus.Registerer) *Server {
	metrics, labels := promauto.With(registry), []string{"bundle", "type"}
	encodings := metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_encodings_total", Help: "Snapshots and deltas that were encoded."}, labels)
	s := &Server{
		store: store, board: board, bundles: map[string]*bundle{}, waiting: regexp.MustCompile(`\bwait=(\d{1,9})`),
		answers: metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_downloads_total", Help: "Snapshots and deltas that were sent."}, labels),
		pollers: metrics.NewGauge(prometheus.GaugeOpts{Name: "shardkeeper_bundle_requests", Help: "Requests for bundles that are open."}),
	}
	for _, view := range views {
		s.bundles[view.Name] = &bundle{View: view, full: newEdition(view, nil, store, encodings), partial: lru.New(keptEditions)}
	}
	return s
}

// poll is one request.
type poll struct {
	*bundle
	dealings
	held             tag
	deltas, longPoll bool
	// verified means that the Store is known to be no older than what the OPA holds.
	verified bool
}

// answer is a revision, encoded for one OPA.
type answer struct {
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
		turnAway(w, fmt.Sprintf("this replica holds %d requests for bundles already; add coordinators", maxOpen))
		return
	}
	s.pollers.Inc()
	defer s.pollers.Dec()
	talk, _ := r.Context().Value(conversationKey{}).(*conversation)
	prefer := strings.Join(r.Header.Values("Prefer"), ";")
	p := &poll{bundle: b, dealings: talk.recall(name), held: parseTag(r.Header.Get("If-None-Match"))}
	p.deltas = !p.learn(p.held) && b.Deltas && strings.Contains(prefer, typeDelta) && p.refusedDeltas < deltaRefusals
	p.verified = p.held == tag{} || p.held == p.to
	p.from, p.to, p.delta, p.offered = p.held, p.held, false, nil
	defer func() { talk.note(name, p.dealings) }()

	var wait time.Duration
	if found := s.waiting.FindStringSubmatch(prefer); found != nil {
		seconds, _ := strconv.Atoi(found[1])
		wait = min(time.Duration(seconds)*time.Second, longestWait)
	}
	p.longPoll = wait > 0
	next, err := s.await(r.Context(), p, wait)
	switch {
	case err != nil:
		turnAway(w, "not ready: "+err.Error())
	case next == nil:
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("ETag", p.held.String())
		w.WriteHeader(http.StatusNotModified)
	default:
		s.send(w, p, next)
	}
}

// turnAway closes the connection, since another replica may do better.
func turnAway(w http.ResponseWriter, why string) {
	w.Header().Set("Connection", "close")
	w.Header().Set("Retry-After", "1")
	http.Error(w, why, http.StatusServiceUnavailable)
}

// await returns a revision that the OPA lacks, or nil once the wait is over.
func (s *Server) await(ctx context.Context, p *poll, wait time.Duration) (*answer, error) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		from, state, next := p.choose()
		if next != nil && !p.verified {
			// Another replica may have given the OPA something that this one has yet to see.
			if _, err := s.store.Fresh(ctx); err != nil {
				return nil, err
			}
			p.verified = true
			continue
		}
		changed, expired := state.Superseded().Done(), timeout.C
		var due <-chan time.Time
		err := p.check(from, state, next)
		if err == nil && next.tag != p.held {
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
func (p *poll) encode(from *edition, next *revision) (*answer, time.Duration) {
	if p.source != from {
		p.source, p.minSequence = from, next.sequence
		if p.held == (tag{}) {
			p.minSequence = 0
		}
	}
	if base := from.find(p.held); p.deltas && base != nil && next.followsFrom(base) {
		return &answer{revision: next, kind: typeDelta, body: from.delta(base, next)}, 0
	}
	found, delay := from.snapshotFor(p, next)
	if found == nil {
		return nil, delay
	}
	return &answer{revision: found.revision, kind: typeSnapshot, body: found.body}, 0
}

func (p *poll) choose() (*edition, *replication.State, *revision) {
	from := p.full
	state, next := from.current()
	if next == nil {
		return from, state, nil
	}
	omitted := p.omit(next.trusted, p.held)
	if (p.held == tag{} || p.held.has(unreadyMark)) && len(omitted)+len(next.lacking) > 0 {
		omitted = append(omitted, unreadyMark)
	}
	if len(omitted) > 0 {
		from = p.without(omitted)
		state, next = from.current()
	}
	return from, state, next
}

func (b *bundle) without(omitted []string) *edition {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := strings.Join(omitted, "")
	found, known := b.partial.Get(key)
	if !known {
		found = newEdition(b.View, omitted, b.full.store, b.full.encodings)
		b.partial.Add(key, found)
	}
	return found.(*edition)
}

// check says why an OPA is better off with what it has.
func (p *poll) check(from *edition, state *replication.State, next *revision) error {
	switch content := state.Views[p.Name]; {
	case next == nil && content.Unresolved:
		return errors.New("the pool has not worked out what to replicate yet")
	case next == nil:
		return fmt.Errorf("these have not been read yet: %s", strings.Join(content.Missing, ", "))
	case p.held == tag{} && next.allPoliciesBroken():
		return fmt.Errorf("every policy is broken, such as %s", next.lackingPolicies[0])
	case p.held == tag{}:
		return nil
	case state.Stale:
		return errors.New("the ledger is out of reach or being rebuilt, so nothing is known of changes")
	}
	if lost, found := next.wouldLose(p.held, cmp.Or(from.find(p.held), p.full.find(p.held))); found {
		return fmt.Errorf("%s cannot be served, and its last good version is known only to this OPA", lost)
	}
	return nil
}

func (s *Server) send(w http.ResponseWriter, p *poll, next *answer) {
	p.to, p.delta, p.offered = next.tag, next.kind == typeDelta, slices.DeleteFunc(slices.Clone(next.trusted), p.held.has)
	p.minSequence = next.sequence + 1
	s.answers.WithLabelValues(p.Name, next.kind).Inc()
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(next.body)))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("ETag", next.String())
	_, _ = w.Write(next.body)
}
