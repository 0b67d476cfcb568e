// Package bundle serves a replica.Store to stock OPAs, as snapshots and long-polled deltas.
//
// A bundle is served whole or not at all, and never moves an OPA backwards. An ETag
// stands for content, so any replica can answer any OPA. Who may ask is left to callers.
package bundle

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/replica"
)

const (
	// contentType must be exact, or OPA stops long polling.
	contentType = "application/vnd.openpolicyagent.bundles"
	longestWait = time.Hour
	// deltaRefusals is how many in a row show that an OPA takes none, as with persist: true.
	deltaRefusals = 2

	typeDelta    = "delta"
	typeSnapshot = "snapshot"
)

// Server serves every view of a Store as a bundle.
type Server struct {
	store   *replica.Store
	board   *replica.Board
	bundles map[string]*bundle
	waiting *regexp.Regexp

	answers *prometheus.CounterVec
	pollers prometheus.Gauge
}

type bundle struct {
	replica.View
	full, cautious *edition
}

// NewServer returns a Server, which posts status reports on the board.
func NewServer(store *replica.Store, views []replica.View, board *replica.Board, registry prometheus.Registerer) *Server {
	metrics, labels := promauto.With(registry), []string{"bundle", "type"}
	encodings := metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_encodings_total", Help: "Snapshots and deltas that were encoded."}, labels)
	s := &Server{
		store: store, board: board, bundles: map[string]*bundle{}, waiting: regexp.MustCompile(`\bwait=(\d{1,9})`),
		answers: metrics.NewCounterVec(prometheus.CounterOpts{Name: "shardkeeper_bundle_downloads_total", Help: "Snapshots and deltas that were sent."}, labels),
		pollers: metrics.NewGauge(prometheus.GaugeOpts{Name: "shardkeeper_bundle_requests", Help: "Requests for bundles that are open."}),
	}
	for _, view := range views {
		s.bundles[view.Name] = &bundle{View: view, full: newEdition(view.Name, false, store, encodings), cautious: newEdition(view.Name, true, store, encodings)}
	}
	return s
}

// conversation is what has been sent on one connection. OPA says that it has refused a
// bundle only by asking again with its old ETag.
type conversation struct {
	mu   sync.Mutex
	sent map[string]exchange
}

type exchange struct {
	// from is the tag that was asked with, and to the one that was sent.
	from, to      tag
	delta         bool
	refusedDeltas int
}

type conversationKey struct{}

// ConnContext is for the http.Server.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, conversationKey{}, &conversation{sent: map[string]exchange{}})
}

func (c *conversation) last(bundle string) exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.sent[bundle]
}

func (c *conversation) note(bundle string, e exchange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sent[bundle] = e
}

// poll is one request.
type poll struct {
	*bundle
	held tag
	last exchange
	// refused means that the OPA has not taken what it was last sent.
	refused bool
	deltas  bool
	// verified means that the Store has been brought up to date since the request came.
	verified bool
}

// ServeBundle answers a request for the bundle with a name.
func (s *Server) ServeBundle(w http.ResponseWriter, r *http.Request, name string) {
	b := s.bundles[name]
	if b == nil {
		http.Error(w, "there is no such bundle; the default one is "+replica.DefaultView, http.StatusNotFound)
		return
	}
	s.pollers.Inc()
	defer s.pollers.Dec()
	talk, _ := r.Context().Value(conversationKey{}).(*conversation)
	prefer := strings.Join(r.Header.Values("Prefer"), ";")
	p := &poll{bundle: b, held: parseTag(r.Header.Get("If-None-Match")), last: talk.last(name)}
	if p.refused = p.last.to != (tag{}) && p.held == p.last.from; p.last.delta && p.refused {
		p.last.refusedDeltas++
	} else if p.last.delta {
		p.last.refusedDeltas = 0
	}
	p.deltas = b.Deltas && strings.Contains(prefer, typeDelta) && !p.refused && p.last.refusedDeltas < deltaRefusals

	var wait time.Duration
	if found := s.waiting.FindStringSubmatch(prefer); found != nil {
		seconds, _ := strconv.Atoi(found[1])
		wait = min(time.Duration(seconds)*time.Second, longestWait)
	}
	from, next, err := s.await(r.Context(), p, wait)
	switch {
	case err != nil:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
	case next == nil:
		talk.note(name, exchange{refusedDeltas: p.last.refusedDeltas})
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("ETag", p.held.String())
		w.WriteHeader(http.StatusNotModified)
	default:
		talk.note(name, s.send(w, p, from, next))
	}
}

// await returns a revision that the OPA lacks, or nil once the wait is over.
func (s *Server) await(ctx context.Context, p *poll, wait time.Duration) (*edition, *revision, error) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for {
		from, state, next := p.choose()
		if next != nil && p.held != (tag{}) && !p.verified && from.find(p.held) == nil {
			// Another replica may have given the OPA something that this one has yet to see.
			if _, err := s.store.Fresh(ctx); err != nil {
				return nil, nil, err
			}
			p.verified = true
			continue
		}
		err := p.check(state, next)
		if err == nil && next.tag != p.held {
			return from, next, nil
		}
		select {
		case <-state.Superseded().Done():
		case <-timeout.C:
			return nil, nil, err
		case <-ctx.Done():
			return nil, nil, err
		}
	}
}

// choose lets the OPA decide whether it has the functions that some policies call. Once
// it has refused a snapshot with those policies, it does without until they change.
func (p *poll) choose() (*edition, *replica.State, *revision) {
	state, next := p.full.current()
	if next == nil {
		return p.full, state, nil
	}
	refusedThese := p.refused && !p.last.delta && p.last.to.policies == next.policies
	if refusedThese || (p.held.cautious && p.held.policies == next.policies) {
		if state, careful := p.cautious.current(); careful != nil && careful.cautious {
			return p.cautious, state, careful
		}
	}
	return p.full, state, next
}

// check says why an OPA is better off with what it has.
func (p *poll) check(state *replica.State, next *revision) error {
	switch content := state.Views[p.Name]; {
	case next == nil && content.Unresolved:
		return errors.New("the pool has not worked out what to replicate yet")
	case next == nil:
		return fmt.Errorf("these have not been read yet: %s", strings.Join(content.Missing, ", "))
	case next.tag == p.held || p.held == tag{}:
		return nil
	case state.Stale:
		return errors.New("the ledger is being rebuilt, and this OPA may hold something newer")
	case next.wouldLose(p.held) != "":
		return fmt.Errorf("the policy %s is broken, and its last good version is known only to this OPA", next.wouldLose(p.held))
	}
	return nil
}

func (s *Server) send(w http.ResponseWriter, p *poll, from *edition, next *revision) exchange {
	var body []byte
	kind := typeSnapshot
	if base := from.find(p.held); p.deltas && base != nil && next.followsFrom(base) {
		kind, body = typeDelta, from.delta(base, next)
	} else {
		next, body = from.snapshotOf(next)
	}
	s.answers.WithLabelValues(p.Name, kind).Inc()
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("ETag", next.tag.String())
	_, _ = w.Write(body)
	return exchange{from: p.held, to: next.tag, delta: kind == typeDelta, refusedDeltas: p.last.refusedDeltas}
}
