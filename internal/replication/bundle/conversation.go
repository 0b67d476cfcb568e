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
	// deltaRefusals is how many in a row show that an OPA takes none, as with persist: true.
	deltaRefusals = 2
	// A refused policy is offered again after a while, since the OPA may have gained what it calls.
	firstReoffer = 5 * time.Second
	lastReoffer  = 5 * time.Minute
)

// conversation is what has passed on one connection, by bundle. OPA says that it has
// refused a bundle only by asking again with its old ETag.
type conversation struct {
	mu      sync.Mutex
	bundles map[string]dealings
}

type conversationKey struct{}

// ConnContext is for the http.Server.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, conversationKey{}, &conversation{bundles: map[string]dealings{}})
}

func (c *conversation) recall(bundle string) dealings {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.bundles[bundle]
	d.refusals = maps.Clone(d.refusals)
	return d
}

func (c *conversation) note(bundle string, d dealings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bundles[bundle] = d
}

// dealings is what is known of one OPA and one bundle.
type dealings struct {
	// from is the tag that it last asked with, and to the one that it was answered with.
	from, to      tag
	delta         bool
	refusedDeltas int
	// minSequence is the earliest revision of source that does not move it backwards. source is nil when that is not known.
	source      *edition
	minSequence int
	// offered holds the marks of the trusted policies that were new to it in that answer.
	offered []string
	// singly means that it has refused some trusted policy, so they are offered one by one.
	singly   bool
	refusals map[string]refusal
}

type refusal struct {
	count int
	until time.Time
}

// learn takes the tag of the next request, and reports whether the last answer was refused.
func (d *dealings) learn(held tag) (refused bool) {
	refused = d.to != d.from && held == d.from
	if held != d.to || held == (tag{}) {
		d.source = nil
	}
	switch {
	case d.delta && refused:
		d.refusedDeltas++
	case d.delta:
		d.refusedDeltas = 0
	case refused && len(d.offered) == 1:
		if d.refusals == nil {
			d.refusals = map[string]refusal{}
		}
		count := d.refusals[d.offered[0]].count + 1
		d.refusals[d.offered[0]] = refusal{count: count, until: time.Now().Add(loop.Backoff(count, firstReoffer, lastReoffer))}
	}
	d.singly = d.singly || (refused && len(d.offered) > 0)
	return refused
}

// omit picks the trusted policies to leave out for an OPA, which so decides on each.
func (d *dealings) omit(trusted []string, held tag) (omitted []string) {
	maps.DeleteFunc(d.refusals, func(mark string, _ refusal) bool { return !slices.Contains(trusted, mark) })
	offering := false
	for _, mark := range trusted {
		switch {
		case held.has(mark):
		case time.Now().Before(d.refusals[mark].until) || (d.singly && offering):
			omitted = append(omitted, mark)
		default:
			offering = true
		}
	}
	return omitted
}
