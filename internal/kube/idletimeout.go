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

// defaultIdleTimeout is above the minute after which an API server gives up on a request and says so.
const defaultIdleTimeout = 70 * time.Second

// idleTimeoutError ends a request on which nothing has arrived for that long.
type idleTimeoutError time.Duration

func (e idleTimeoutError) Error() string {
	return fmt.Sprintf("nothing has arrived from the API server for %s; check any proxy in between", time.Duration(e))
}

func isIdleTimeout(err error) bool {
	_, silent := errors.AsType[idleTimeoutError](err)
	return silent
}

// idleTimeoutTransport ends requests whose peer keeps the connection open and sends nothing. TCP keep-alives and HTTP/2 pings
// cannot notice that, since a proxy answers them itself.
type idleTimeoutTransport struct {
	next    http.RoundTripper
	timeout time.Duration
	// timedOut means that the latest news is a timeout. Requests then get less time, so that an audit of many kinds soon ends.
	timedOut atomic.Bool
}

// shortTimeout is how long an answer may take that is due at once.
func (t *idleTimeoutTransport) shortTimeout() time.Duration { return t.timeout / 7 }

func (t *idleTimeoutTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	timeout := t.timeout
	// A quiet watch sends nothing until the server ends it.
	if seconds, err := strconv.Atoi(request.URL.Query().Get("timeoutSeconds")); err == nil {
		timeout = time.Duration(seconds)*time.Second + t.shortTimeout()
	} else if t.timedOut.Load() {
		timeout = t.shortTimeout()
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &idleTimeoutBody{transport: t, timeout: timeout, cancel: cancel, cause: func() error { return context.Cause(ctx) }}
	body.timer = time.AfterFunc(timeout, func() { cancel(idleTimeoutError(timeout)) })
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err = body.afterWait(err); err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// idleTimeoutBody counts only the time spent waiting in Read, since a busy reader is not the peer's fault.
type idleTimeoutBody struct {
	io.ReadCloser
	transport *idleTimeoutTransport
	timeout   time.Duration
	timer     *time.Timer
	cancel    context.CancelCauseFunc
	cause     func() error
}

func (b *idleTimeoutBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	return n, b.afterWait(err)
}

func (b *idleTimeoutBody) afterWait(err error) error {
	b.timer.Stop()
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		b.transport.timedOut.Store(false)
	case isIdleTimeout(b.cause()):
		b.transport.timedOut.Store(true)
		return b.cause()
	}
	return err
}

func (b *idleTimeoutBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
