package kube

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// errUnverified means that a resource's watches may not work, or that its server is one which cannot show it.
var errUnverified = errors.New("its watch has brought nothing")

// verifyWatches is for a watch that has ended without a byte: either nothing has changed, or a proxy drops what is sent.
// It returns a silenceError if no watch gets through.
func (c *Client) verifyWatches(ctx context.Context, target Target) error {
	// Events are not cached, so the server may rightly have nothing to say.
	if target.Kind.Kind != "Event" && c.probeWatch(ctx, target) {
		return nil
	}
	switch {
	case !c.probeWatch(ctx, Target{Resource: object.Namespaces()}):
		return idleTimeoutError(c.transport.shortTimeout())
	case target.Kind.Kind == "Event":
		return nil
	}
	return errUnverified
}

// probeWatch opens a watch from a version that is long gone, which the server answers at once, with an error event.
// Any answer will do, and counts for the resource's other watches for a while.
func (c *Client) probeWatch(ctx context.Context, target Target) bool {
	grace := c.transport.shortTimeout()
	if at, found := c.watchVerifiedAt.Load(target.Resource); found && time.Since(at.(time.Time)) < 3*grace {
		return true
	}
	body, err := newRequest(c.control.RESTClient(), target, "PartialObjectMetadata").
		Param("watch", "true").
		Param("resourceVersion", "1").
		Param("timeoutSeconds", strconv.Itoa(max(int(grace.Seconds()/2), 1))).
		MaxRetries(0).
		Stream(ctx)
	if err == nil {
		defer body.Close()
		_, err = io.CopyN(io.Discard, body, 1)
	}
	if errors.Is(err, io.EOF) || isIdleTimeout(err) {
		return false
	}
	c.watchVerifiedAt.Store(target.Resource, time.Now())
	return true
}
