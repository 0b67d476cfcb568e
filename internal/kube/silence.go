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

// defaultSilenceTimeout is above the minute after which an API server gives up on a request and says so.
const defaultSilenceTimeout = 70 * time.Second

// silenceError ends a request on which nothing has arrived for that long.
type silenceError time.Duration

func (e silenceError) Error() string {
	return fmt.Sprintf("nothing has arrived from the API server for %s; check any proxy in between", time.Duration(e))
}

func isSilence(err error) bool {
	_, silent := errors.AsType[silenceError](err)
	return silent
}

// silenceGuard ends requests whose peer keeps the connection open and sends nothing. TCP keep-alives and HTTP/2 pings
// cannot notice that, since a proxy answers them itself.
type silenceGuard struct {
	next    http.RoundTripper
	timeout time.Duration
	// silent means that the latest news is a timeout. Requests then get less time, so that an audit of many kinds soon ends.
	silent atomic.Bool
}

// grace is how long an answer may take that is due at once.
func (g *silenceGuard) grace() time.Duration { return g.timeout / 7 }

func (g *silenceGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	timeout := g.timeout
	// A quiet watch sends nothing until the server ends it.
	if seconds, err := strconv.Atoi(request.URL.Query().Get("timeoutSeconds")); err == nil {
		timeout = time.Duration(seconds)*time.Second + g.grace()
	} else if g.silent.Load() {
		timeout = g.grace()
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &guardedBody{guard: g, timeout: timeout, cancel: cancel, cause: func() error { return context.Cause(ctx) }}
	body.timer = time.AfterFunc(timeout, func() { cancel(silenceError(timeout)) })
	response, err := g.next.RoundTrip(request.WithContext(ctx))
	if err = body.afterWait(err); err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

// guardedBody counts only the time spent waiting in Read, since a busy reader is not the peer's fault.
type guardedBody struct {
	io.ReadCloser
	guard   *silenceGuard
	timeout time.Duration
	timer   *time.Timer
	cancel  context.CancelCauseFunc
	cause   func() error
}

func (b *guardedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.ReadCloser.Read(p)
	return n, b.afterWait(err)
}

func (b *guardedBody) afterWait(err error) error {
	b.timer.Stop()
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		b.guard.silent.Store(false)
	case isSilence(b.cause()):
		b.guard.silent.Store(true)
		return b.cause()
	}
	return err
}

func (b *guardedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
