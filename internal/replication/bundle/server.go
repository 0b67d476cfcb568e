// Package bundle serves replication.States to stock OPAs through OPA's bundle API, as rate-limited
// snapshots or, where they are turned on, as deltas.
//
// A bundle is served only once all its sources have been read. It never moves an OPA to an older state, and
// never takes away a policy or data that still exists. An ETag is a digest of content, so any replica can
// answer any OPA. Authentication is left to callers.
package bundle

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	// contentType must be exact, or OPA stops long polling.
	contentType = "application/vnd.openpolicyagent.bundles"
	// maxLongPoll ends a long poll in time for the OPA to report its status within livenessTimeout.
	maxLongPoll = livenessTimeout - time.Minute
	// maxOpen bounds the requests that one replica holds, which cost about 40 KiB each.
	maxOpen = 4000

	typeDelta    = "delta"
	typeSnapshot = "snapshot"
)

// Statuses shares what OPAs report among replicas. *replication.StatusStore implements it.
type Statuses interface {
	Put(opa pool.OPAStatus, ttl time.Duration, refusals ...replication.Refusal)
	List() []replication.StatusEntry
	LastRefusals(opa pool.OPAStatus) []replication.Refusal
}

// Server serves every view as a bundle.
type Server struct {
	store       replication.StateReader
	statuses    Statuses
	bundles     map[string]*bundle
	waitPattern *regexp.Regexp
	open        atomic.Int64
	// reports holds a token for each status report that is being read.
	reports chan struct{}

	downloads *prometheus.CounterVec
	requests  prometheus.Gauge
}

// NewServer registers the Server's metrics.
func NewServer(store replication.StateReader, views []replication.View, statuses Statuses, registry prometheus.Registerer) *Server {
	metrics := promauto.With(registry)
	counter := func(name, help string) *prometheus.CounterVec {
		return metrics.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"bundle", "type"})
	}
	encodings := counter("shardkeeper_bundle_encodings_total", "Snapshots and deltas that were encoded.")
	s := &Server{
		store: store, statuses: statuses, bundles: map[string]*bundle{}, waitPattern: regexp.MustCompile(`\bwait=(\d{1,9})`),
		reports:   make(chan struct{}, maxOpenReports),
		downloads: counter("shardkeeper_bundle_downloads_total", "Snapshots and deltas that were sent."),
		requests:  metrics.NewGauge(prometheus.GaugeOpts{Name: "shardkeeper_bundle_requests", Help: "Requests for bundles that are open."}),
	}
	for _, view := range views {
		s.bundles[view.Name] = newBundle(view, store, encodings)
	}
	return s
}

// ServeBundle answers a request for the named bundle.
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
	s.requests.Inc()
	defer s.requests.Dec()

	conn, _ := r.Context().Value(connStateKey{}).(*connState)
	req := s.newRequest(r, b, conn.get(name))
	defer func() { conn.set(name, req.client) }()
	next, err := req.await(r.Context())
	switch {
	case err != nil:
		respondUnavailable(w, "not ready: "+err.Error())
	case next == nil:
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("ETag", req.held.String())
		w.WriteHeader(http.StatusNotModified)
	default:
		req.client.recordResponse(next, req.suspects)
		s.downloads.WithLabelValues(name, next.kind).Inc()
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Content-Length", strconv.Itoa(len(next.body)))
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("ETag", next.etag.String())
		_, _ = w.Write(next.body)
	}
}

func (s *Server) newRequest(r *http.Request, b *bundle, client clientState) *request {
	req := &request{bundle: b, client: client, statuses: s.statuses, held: parseETag(r.Header.Get("If-None-Match"))}
	req.storeIsFresh = req.held.isZero() || req.held == client.sent
	rejected := req.client.recordRequest(req.held)
	if req.client.heldParts == nil {
		if known := b.find(req.held); known != nil {
			req.client.heldParts = known.parts
		}
	}
	b.dropIdleCaches()
	prefer := strings.Join(r.Header.Values("Prefer"), ";")
	req.allowDelta = b.view.Deltas && strings.Contains(prefer, typeDelta) && !rejected && req.client.rejectedDeltas < maxRejectedDeltas
	if found := s.waitPattern.FindStringSubmatch(prefer); found != nil {
		seconds, _ := strconv.Atoi(found[1])
		req.wait = min(time.Duration(seconds)*time.Second, maxLongPoll)
	}
	return req
}

// respondUnavailable closes the connection, so that the OPA's next poll may reach a replica that is ready.
func respondUnavailable(w http.ResponseWriter, why string) {
	w.Header().Set("Connection", "close")
	w.Header().Set("Retry-After", "1")
	http.Error(w, why, http.StatusServiceUnavailable)
}
