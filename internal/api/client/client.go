// Package client calls the HTTP API of a running pool.
//
// It never mistakes another server's response for an empty result: a body that lacks the field "complete" is an error.
// Its errors are for users of the command line, and name the flags to correct. It does not retry.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
)

// DefaultAddress is where a pool listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:8080"

// Client calls one pool. It is not safe for concurrent use.
type Client struct {
	// Address is a URL, or a host and a port. If it is empty, it is DefaultAddress.
	Address string
	// Service names a pool in a cluster, for FindRoute.
	Service string
	// FindRoute is called before the first request. If it is nil, requests go to Address.
	FindRoute func(context.Context) (Route, error)
	// TokenFile and CAFile may be empty.
	TokenFile, CAFile string
	// Timeout limits one request.
	Timeout time.Duration

	// login sets these.
	connection *connection
	token      string
}

type permanentError struct{ error }

// IsPermanent reports whether a request would fail in the same way if it were repeated.
func IsPermanent(err error) bool {
	_, permanent := errors.AsType[permanentError](err)
	return permanent
}

// Status returns the pool's status.
func (c *Client) Status(ctx context.Context) (api.Status, error) {
	return call[api.Status](ctx, c, c.Timeout, api.StatusPath, nil, nil)
}

// Findings returns one page of findings. continueToken is empty for the first page.
func (c *Client) Findings(ctx context.Context, filter api.Filter, order finding.Order, limit uint, continueToken string) (api.Page, error) {
	path := api.ViolationsPath
	if filter.Search != "" {
		path = api.SearchPath
	}
	query := filter.Values()
	query.Set("limit", fmt.Sprint(limit))
	if order != "" && order != finding.ByConstraint {
		query.Set("sort", string(order))
	}
	if continueToken != "" {
		query.Set("continue", continueToken)
	}
	return call[api.Page](ctx, c, c.Timeout, path, query, nil)
}

// PodSecurity returns the level that each namespace could enforce.
func (c *Client) PodSecurity(ctx context.Context) (podsecurity.Readiness, error) {
	return call[podsecurity.Readiness](ctx, c, c.Timeout, api.PodSecurityPath, nil, nil)
}

// Preview returns the findings that a proposal would add and remove. The pool may take up to timeout to work them out.
func (c *Client) Preview(ctx context.Context, proposal preview.Proposal, limit uint, timeout time.Duration) (preview.Result, error) {
	body, err := json.Marshal(proposal)
	if err != nil {
		return preview.Result{}, err
	} else if len(body) > preview.MaxRequestBytes {
		return preview.Result{}, api.ErrPreviewTooLarge
	}
	query := url.Values{"limit": {fmt.Sprint(limit)}, "timeout": {timeout.String()}}
	return call[preview.Result](ctx, c, timeout+c.Timeout, api.PreviewPath, query, body)
}

// History passes each event of one response to handle, bookmarks included. It fails unless the last event is a bookmark.
// Timeout limits the silence between events, and not the whole response.
func (c *Client) History(ctx context.Context, query url.Values, handle func(finding.Event) error) error {
	if err := c.login(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	idleTimeout := c.Timeout + api.BookmarkInterval
	idle := time.AfterFunc(idleTimeout, func() { cancel(errors.New("the pool has fallen silent (--request-timeout)")) })
	defer idle.Stop()
	body, err := c.open(ctx, api.HistoryPath, query, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	decoder := json.NewDecoder(body)
	for atBookmark := false; ; {
		var event finding.Event
		// The timer does not run during handle, which may block on a slow terminal or pipe.
		idle.Reset(idleTimeout)
		err := decoder.Decode(&event)
		idle.Stop()
		switch {
		case errors.Is(err, io.EOF) && atBookmark:
			return nil
		case err != nil:
			return fmt.Errorf("the history was cut short: %w", cmp.Or(context.Cause(ctx), err))
		case event.Cursor == "":
			return c.wrongServer(http.StatusOK)
		}
		if err := handle(event); err != nil {
			return err
		}
		atBookmark = event.Coverage != nil
	}
}

// call decodes the JSON of one response.
func call[Response any](
	ctx context.Context, c *Client, timeout time.Duration, path string, query url.Values, post []byte,
) (response Response, err error) {
	if err := c.login(ctx); err != nil {
		return response, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := c.open(ctx, path, query, post)
	if err != nil {
		return response, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return response, err
	}
	if _, isOurs := decodeCommonFields(data); !isOurs {
		return response, c.wrongServer(http.StatusOK)
	}
	err = json.Unmarshal(data, &response)
	return response, err
}

// decodeCommonFields also reports whether a body comes from Shardkeeper, which always says whether it is complete.
func decodeCommonFields(data []byte) (failure api.ErrorResponse, isOurs bool) {
	var common struct {
		api.ErrorResponse
		Complete *bool `json:"complete"`
	}
	err := json.Unmarshal(data, &common)
	return common.ErrorResponse, err == nil && common.Complete != nil
}

func (c *Client) wrongServer(code int) error {
	return fmt.Errorf("%s answered %d, and not with Shardkeeper's API; coordinators serve it, workers do not", c.connection.name, code)
}

// open sends a GET, or a POST if post is not nil. It returns the body of a response with the status 200. login must come first.
func (c *Client) open(ctx context.Context, path string, query url.Values, post []byte) (io.ReadCloser, error) {
	conn := c.connection
	target := conn.base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), bytes.NewReader(post))
	if err != nil {
		return nil, err
	}
	if post != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		request.Header.Set(conn.tokenHeader, "Bearer "+c.token)
	}
	response, err := conn.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the pool at %s %s: %w", conn.name, conn.unreachable, errors.Unwrap(err))
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return nil, c.failure(path, response.StatusCode, data)
}

// failure returns the error for a response whose status is not 200.
func (c *Client) failure(path string, code int, body []byte) error {
	conn := c.connection
	failure, isOurs := decodeCommonFields(body)
	var err error
	switch {
	case bytes.HasPrefix(body, []byte("Client sent an HTTP request to an HTTPS server")) && conn.Proxy != nil:
		err = fmt.Errorf("%s serves TLS: leave out http:// in --service", conn.name)
	case bytes.HasPrefix(body, []byte("Client sent an HTTP request to an HTTPS server")):
		err = fmt.Errorf("%s serves TLS: write https:// in --server, and give its authority with --ca-file", conn.name)
	case isOurs:
		// The refusal of a preview names the grant that it needs.
		if code == http.StatusUnauthorized || (code == http.StatusForbidden && c.token != "" && path != api.PreviewPath) {
			failure.Error += " (" + conn.Advice + ")"
		}
		err = errors.New(failure.Error)
		for _, problem := range failure.Problems {
			err = errors.Join(err, errors.New(problem.String()))
		}
	case conn.Proxy != nil:
		err = conn.Proxy.Explain(code, body)
	}
	switch {
	case err == nil:
		return c.wrongServer(code)
	case code < http.StatusTooManyRequests:
		return permanentError{err}
	}
	return err
}
