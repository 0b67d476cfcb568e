package bundle

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	// maxRejectedDeltas is how many in a row show that an OPA takes none, as with persist: true.
	maxRejectedDeltas = 2
	// A refused policy is offered again after a while, since the OPA may have gained what it calls.
	firstRetry = 5 * time.Second
	maxRetry   = 5 * time.Minute
)

// connState is what has passed on one connection, by bundle. OPA says that it has
// refused a bundle only by asking again with its old ETag.
type connState struct {
	mu      sync.Mutex
	bundles map[string]clientState
}

type connStateKey struct{}

// ConnContext is for the http.Server.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connStateKey{}, &connState{bundles: map[string]clientState{}})
}

func (s *connState) get(bundle string) clientState {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.bundles[bundle]
	d.rejections = maps.Clone(d.rejections)
	return d
}

func (s *connState) set(bundle string, d clientState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bundles[bundle] = d
}

// clientState is what is known of one OPA and one bundle.
type clientState struct {
	// from is the tag that it last asked with, and to the one that it was answered with.
	from, to       etag
	delta          bool
	rejectedDeltas int
	// minSequence is the earliest revision of source that does not move it backwards. source is nil when that is not known.
	source      *revisionCache
	minSequence int
	// offered holds the marks of the trusted policies that were new to it in that answer.
	offered []string
	// oneAtATime means that it has refused some trusted policy, so they are offered one by one.
	oneAtATime bool
	rejections map[string]rejection
}

type rejection struct {
	count int
	until time.Time
}

// observe takes the tag of the next request, and reports whether the last answer was refused.
func (s *clientState) observe(held etag) (refused bool) {
	refused = s.to != s.from && held == s.from
	if held != s.to || held == (etag{}) {
		s.source = nil
	}
	switch {
	case s.delta && refused:
		s.rejectedDeltas++
	case s.delta:
		s.rejectedDeltas = 0
	case refused && len(s.offered) == 1:
		if s.rejections == nil {
			s.rejections = map[string]rejection{}
		}
		count := s.rejections[s.offered[0]].count + 1
		s.rejections[s.offered[0]] = rejection{count: count, until: time.Now().Add(loop.Backoff(count, firstRetry, maxRetry))}
	}
	s.oneAtATime = s.oneAtATime || (refused && len(s.offered) > 0)
	return refused
}

// omit picks the trusted policies to leave out for an OPA, which so decides on each.
func (s *clientState) omit(trusted []string, held etag) (omitted []string) {
	maps.DeleteFunc(s.rejections, func(mark string, _ rejection) bool { return !slices.Contains(trusted, mark) })
	offering := false
	for _, mark := range trusted {
		switch {
		case held.has(mark):
		case time.Now().Before(s.rejections[mark].until) || (s.oneAtATime && offering):
			omitted = append(omitted, mark)
		default:
			offering = true
		}
	}
	return omitted
}
