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
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/policy/podsecurity"
)

// DefaultAddress is where a pool listens unless it is told otherwise.
const DefaultAddress = "127.0.0.1:8080"

// Client calls one pool. It is not safe for concurrent use.
type Client struct {
	// Address is a URL, or a host and a port.
	Address string
	// TokenFile and CAFile may be empty.
	TokenFile, CAFile string
	// Timeout limits one request.
	Timeout time.Duration

	// http is created on first use.
	http *http.Client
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
func (c *Client) Findings(ctx context.Context, filter api.Filter, limit uint, continueToken string) (api.Page, error) {
	path := api.ViolationsPath
	if filter.Search != "" {
		path = api.SearchPath
	}
	query := filter.Values()
	query.Set("limit", fmt.Sprint(limit))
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

func call[Response api.Status | api.Page | preview.Result | podsecurity.Readiness](
	ctx context.Context, c *Client, timeout time.Duration, path string, query url.Values, post []byte,
) (response Response, err error) {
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
	return fmt.Errorf("%s answered %d, and not with Shardkeeper's API; coordinators serve it, workers do not", c.Address, code)
}

// open sends a GET, or a POST if post is not nil. It returns the body of a response with the status 200.
func (c *Client) open(ctx context.Context, path string, query url.Values, post []byte) (io.ReadCloser, error) {
	request, err := c.request(ctx, path, query, post)
	if err != nil {
		return nil, err
	}
	if c.http == nil {
		config, err := auth.ClientTLS(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		c.http = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config}}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the pool at %s (--server): %w", c.Address, errors.Unwrap(err))
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	failure, isOurs := decodeCommonFields(data)
	if bytes.HasPrefix(data, []byte("Client sent an HTTP request to an HTTPS server")) {
		return nil, permanentError{fmt.Errorf(
			"%s serves TLS: write https:// in --server, and give its authority with --ca-file", c.Address)}
	}
	if !isOurs {
		return nil, c.wrongServer(response.StatusCode)
	}
	if response.StatusCode == http.StatusUnauthorized {
		failure.Error += " (--token-file)"
	}
	errs := []error{errors.New(failure.Error)}
	for _, problem := range failure.Problems {
		errs = append(errs, errors.New(problem.String()))
	}
	if response.StatusCode < http.StatusTooManyRequests {
		return nil, permanentError{errors.Join(errs...)}
	}
	return nil, errors.Join(errs...)
}

func (c *Client) request(ctx context.Context, path string, query url.Values, post []byte) (*http.Request, error) {
	if !strings.Contains(c.Address, "://") {
		c.Address = c.defaultScheme() + "://" + c.Address
	}
	base, err := url.Parse(c.Address)
	if err != nil || base.Host == "" {
		return nil, fmt.Errorf("--server must be a URL such as http://%s", DefaultAddress)
	}
	target := base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), bytes.NewReader(post))
	if err != nil {
		return nil, err
	}
	if post != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	if c.TokenFile != "" {
		token, err := auth.NewTokenFile(c.TokenFile).First()
		if err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request, nil
}

// defaultScheme is for an address without a scheme. It chooses https if a token would otherwise cross the network in the clear.
func (c *Client) defaultScheme() string {
	host, _, _ := strings.Cut(c.Address, "/")
	if c.CAFile != "" || (c.TokenFile != "" && !auth.IsLoopback((&url.URL{Host: host}).Hostname())) {
		return "https"
	}
	return "http"
}
