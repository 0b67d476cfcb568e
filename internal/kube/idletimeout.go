package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	// idleTimeout is longer than the minute after which an API server gives up on a request and sends an error.
	idleTimeout = 70 * time.Second
	// replyTimeout is how long to wait for something that a working server sends at once.
	replyTimeout = 10 * time.Second
)

// idleTimeoutError means that nothing arrived on a request for this long.
type idleTimeoutError time.Duration

func (e idleTimeoutError) Error() string {
	return fmt.Sprintf("nothing has arrived from the API server for %s; check any proxy in between", time.Duration(e))
}

func isIdleTimeout(err error) bool {
	_, ok := errors.AsType[idleTimeoutError](err)
	return ok
}

// idleTimeoutTransport cancels a request whose peer keeps the connection open but sends nothing. TCP keep-alives and
// HTTP/2 pings cannot detect that, because a proxy answers them itself.
type idleTimeoutTransport struct {
	next http.RoundTripper
	// timedOut is set from a timeout until the next complete response. Requests meanwhile get only replyTimeout,
	// so that an audit of many kinds does not wait out idleTimeout for each.
	timedOut atomic.Bool
}

func (t *idleTimeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	timeout := idleTimeout
	if seconds, err := strconv.Atoi(request.URL.Query().Get("timeoutSeconds")); err == nil {
		// A quiet watch rightly sends nothing until the server ends it.
		timeout = time.Duration(seconds)*time.Second + replyTimeout
	} else if t.timedOut.Load() {
		timeout = replyTimeout
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &idleTimeoutBody{transport: t, timeout: timeout, ctx: ctx, cancel: cancel}
	body.timer = time.AfterFunc(timeout, func() { cancel(idleTimeoutError(timeout)) })
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err := body.stopTimer(err); err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser = response.Body
	response.Body = body
	return response, nil
}

// idleTimeoutBody runs its timer only during Read, so that a slow reader is not blamed on the peer.
type idleTimeoutBody struct {
	io.ReadCloser
	transport *idleTimeoutTransport
	timeout   time.Duration
	timer     *time.Timer
	ctx       context.Context
	cancel    context.CancelCauseFunc
}

func (b *idleTimeoutBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	return n, b.stopTimer(err)
}

// stopTimer takes the result of waiting for the peer. If the timer caused the error, it returns an idleTimeoutError instead.
func (b *idleTimeoutBody) stopTimer(err error) error {
	b.timer.Stop()
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		b.transport.timedOut.Store(false)
	case isIdleTimeout(context.Cause(b.ctx)):
		b.transport.timedOut.Store(true)
		return context.Cause(b.ctx)
	}
	return err
}

func (b *idleTimeoutBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
