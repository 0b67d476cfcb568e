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
	// An OPA that rejects maxRejectedDeltas in a row takes none, as with persist: true.
	maxRejectedDeltas = 2
	// A rejected policy is offered again with this backoff, since the OPA may have gained the function that it calls.
	firstRetry = 5 * time.Second
	maxRetry   = 5 * time.Minute
)

// connState holds the clientState of one connection, by bundle name.
type connState struct {
	mu      sync.Mutex
	clients map[string]clientState
}

type connStateKey struct{}

// ConnContext must be the ConnContext of the http.Server that serves bundles.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connStateKey{}, &connState{clients: map[string]clientState{}})
}

// get returns a copy, since requests on one connection can overlap.
func (c *connState) get(bundle string) clientState {
	c.mu.Lock()
	defer c.mu.Unlock()
	client := c.clients[bundle]
	client.rejections = maps.Clone(client.rejections)
	return client
}

func (c *connState) set(bundle string, client clientState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clients[bundle] = client
}

// clientState is what earlier polls have shown about one OPA. It is needed because the only sign that
// an OPA has rejected a bundle is that it asks again with its old ETag.
type clientState struct {
	// asked is the ETag of the last request, and sent that of the response.
	asked, sent etag
	sentDelta   bool
	// sentParts holds the parts of that response, and heldParts those of the revision that the OPA has, if that is known.
	sentParts, heldParts []part
	// offered holds the marks of the suspects that were new to the OPA in that response. A suspect is an unverified policy, or
	// a part that some OPA has reported as the cause of a rejection.
	offered []string

	// minSequence is the earliest revision in cache that would not move the OPA backwards. cache is nil if that is not known.
	cache       *revisionCache
	minSequence int

	rejectedDeltas int
	// hasRejected means that it has rejected a response, so reports of rejections may concern it.
	hasRejected bool
	// oneAtATime means that it has rejected some suspect, so they are offered singly to find which.
	oneAtATime bool
	// rejections is keyed by a suspect's mark.
	rejections map[string]rejection
}

type rejection struct {
	count   int
	retryAt time.Time
}

// recordRequest takes the ETag of a new request, and reports whether the OPA has rejected the last response.
func (c *clientState) recordRequest(held etag) (rejected bool) {
	rejected = c.sent != c.asked && held == c.asked
	if held != c.sent || held.isZero() {
		c.cache = nil
	}
	if held != c.asked {
		if c.heldParts = nil; held == c.sent {
			c.heldParts = c.sentParts
		}
	}
	c.hasRejected = c.hasRejected || rejected
	switch {
	case c.sentDelta && rejected:
		c.rejectedDeltas++
	case c.sentDelta:
		c.rejectedDeltas = 0
	case rejected && len(c.offered) == 1:
		if c.rejections == nil {
			c.rejections = map[string]rejection{}
		}
		count := c.rejections[c.offered[0]].count + 1
		c.rejections[c.offered[0]] = rejection{count: count, retryAt: time.Now().Add(loop.Backoff(count, firstRetry, maxRetry))}
	}
	c.oneAtATime = c.oneAtATime || (rejected && len(c.offered) > 0)
	c.asked, c.sent = held, held
	c.sentDelta, c.offered, c.sentParts = false, nil, nil
	return rejected
}

func (c *clientState) holds(mark string) bool { return c.asked.has(mark) || hasPart(c.heldParts, mark) }

func (c *clientState) recordResponse(sent *response, suspects []string) {
	c.sent, c.sentParts = sent.etag, sent.parts
	c.sentDelta = sent.kind == typeDelta
	c.offered = slices.DeleteFunc(slices.Clone(suspects), func(mark string) bool { return c.holds(mark) || !hasPart(sent.parts, mark) })
	c.minSequence = sent.sequence + 1
}

// partsToOmit returns the marks of the suspects to leave out of the OPA's next bundle.
func (c *clientState) partsToOmit(suspects []string) (omitted []string) {
	maps.DeleteFunc(c.rejections, func(mark string, _ rejection) bool { return !slices.Contains(suspects, mark) })
	offering := false
	for _, mark := range suspects {
		switch {
		case c.holds(mark):
		case time.Now().Before(c.rejections[mark].retryAt) || (c.oneAtATime && offering):
			omitted = append(omitted, mark)
		default:
			offering = true
		}
	}
	return omitted
}
