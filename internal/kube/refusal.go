package kube

import (
	"context"
	"fmt"
	"net/http/httptrace"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// A pool serves findings once each kind is audited or refused. So a kind that keeps failing must count as refused, however it
// fails, or it would hold up all others. But an outage or a throttled client must not, or the pool would serve empty results.
// This file tells the two apart.

const (
	// refusalThreshold is how long a kind must keep failing, while the server lists others, before that counts as a refusal.
	refusalThreshold = 10 * time.Second
	// toleratedFailures is how many failures in a row are too few to ask whether the server lists other kinds.
	toleratedFailures = 2
	// servingCheckTTL is how long all Reflectors share one result of servesLists.
	servingCheckTTL = 2 * time.Second
)

// errStalled is reported while a request is still open. client-go does not tell a request that hangs from one that it is retrying.
var errStalled = fmt.Errorf("no page has arrived for %s; the request hangs, or the API server keeps asking to retry it later",
	replyTimeout+refusalThreshold)

// isDenial reports whether an error will not pass by itself, unless the server is still starting.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) || apierrors.IsMethodNotSupported(err) || apierrors.IsBadRequest(err)
}

// failsAlone is called on each sign of failure. It reports whether the server has listed other kinds at each call during
// the last refusalThreshold.
func (r *Reflector) failsAlone(ctx context.Context) bool {
	if !r.Client.servesLists(ctx) {
		r.aloneSince = time.Time{}
		return false
	}
	if r.aloneSince.IsZero() {
		r.aloneSince = time.Now()
	}
	return time.Since(r.aloneSince) >= refusalThreshold
}

// readPage reports a refusal while a page takes too long, and goes on waiting for it. A request can hang for a minute before
// it fails, and for ever if its response trickles in.
func (r *Reflector) readPage(ctx context.Context, target Target, limit int, token string) (page listPage, err error) {
	// The wait for our own rate limit does not count.
	sent, done := loop.NewNotifier(), make(chan struct{})
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { sent.Notify() }})
	go func() {
		defer close(done)
		page, err = r.Client.readPage(traced, target, limit, token)
	}()
	select {
	case <-sent:
	case <-done:
	}
	for wait := replyTimeout; ; wait = refusalThreshold / 2 {
		select {
		case <-done:
			if err == nil && r.failures == 0 {
				r.aloneSince = time.Time{}
			}
			return page, err
		case <-time.After(wait):
		}
		if !r.refused && r.failsAlone(ctx) {
			r.report(Health{Err: &requestError{verb: "list", resource: target.Resource, cause: errStalled}, Refused: true})
		}
	}
}

// servesLists reports whether the server is ready, and answers this client's lists. /readyz alone would not show that,
// because it is never throttled.
func (c *Client) servesLists(ctx context.Context) bool {
	c.mu.Lock()
	last := c.serving
	c.mu.Unlock()
	if time.Since(last.at) < servingCheckTTL {
		return last.ok
	}
	// Any of these may be a kind that fails. Forbidden counts as an answer, since requests are throttled before they are authorized.
	ok := c.ready(ctx) == nil && slices.ContainsFunc([]string{"Namespace", "ServiceAccount", "Service"}, func(kind string) bool {
		_, err := c.currentVersion(ctx, Target{Resource: object.GuessResource(object.Kind{Version: "v1", Kind: kind})})
		return err == nil || apierrors.IsForbidden(err)
	})
	if ctx.Err() == nil {
		c.mu.Lock()
		c.serving = servingCheck{ok: ok, at: time.Now()}
		c.mu.Unlock()
	}
	return ok
}

// servingCheck is a result of servesLists.
type servingCheck struct {
	ok bool
	at time.Time
}
