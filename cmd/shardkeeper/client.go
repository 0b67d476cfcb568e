package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardkeeper/shardkeeper/internal/api"
	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/audit/preview"
)

// apiClient asks a running pool.
type apiClient struct {
	address, tokenFile, caFile string
	timeout                    time.Duration
	// http is made on first use.
	http *http.Client
}

func (c *apiClient) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.address, "server", "http://"+defaultAddress, "the `URL` of a coordinator, or of run")
	flags.StringVar(&c.tokenFile, "token-file", "", "a `file` with a bearer token for it")
	flags.StringVar(&c.caFile, "ca-file", "", "a PEM `file` of authorities to trust for it, besides the system's")
	addPeriod(flags, &c.timeout, "request-timeout", 30*time.Second, "time limit for one request")
}

// fetch decodes the answer to a GET.
func fetch[Body api.Status | api.Page](ctx context.Context, c *apiClient, path string, query url.Values) (Body, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return exchange[Body](ctx, c, path, query, nil)
}

// exchange decodes an answer. It refuses one that does not say whether it is complete,
// since another server's JSON would otherwise read as "no violations".
func exchange[Body api.Status | api.Page | preview.Result](ctx context.Context, c *apiClient, path string, query url.Values, posted []byte) (Body, error) {
	var body Body
	answer, err := c.open(ctx, path, query, posted)
	if err != nil {
		return body, err
	}
	defer answer.Close()
	data, err := io.ReadAll(answer)
	if err != nil {
		return body, err
	}
	if _, isOurs := headOf(data); !isOurs {
		return body, c.foreign(http.StatusOK)
	}
	return body, json.Unmarshal(data, &body)
}

func headOf(data []byte) (failure api.ErrorResponse, isOurs bool) {
	var head struct {
		api.ErrorResponse
		Complete *bool `json:"complete"`
	}
	err := json.Unmarshal(data, &head)
	return head.ErrorResponse, err == nil && head.Complete != nil
}

func (c *apiClient) foreign(code int) error {
	return fmt.Errorf("%s answered %d, and not with Shardkeeper's API; coordinators serve it, workers do not", c.address, code)
}

// refusalError is an answer that asking again would not change.
type refusalError struct{ error }

// open returns the body of an answer of 200. It posts JSON, unless that is nil.
func (c *apiClient) open(ctx context.Context, path string, query url.Values, posted []byte) (io.ReadCloser, error) {
	request, err := c.request(ctx, path, query, posted)
	if err != nil {
		return nil, err
	}
	if c.http == nil {
		secure, err := clientTLS(c.caFile)
		if err != nil {
			return nil, fmt.Errorf("--ca-file: %w", err)
		}
		c.http = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure}}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the pool at %s (--server): %w", c.address, errors.Unwrap(err))
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	failure, isOurs := headOf(data)
	if bytes.HasPrefix(data, []byte("Client sent an HTTP request to an HTTPS server")) {
		return nil, refusalError{fmt.Errorf("%s serves TLS: write https:// in --server, and give its authority with --ca-file", c.address)}
	}
	if !isOurs {
		return nil, c.foreign(response.StatusCode)
	}
	if response.StatusCode == http.StatusUnauthorized {
		failure.Error += " (--token-file)"
	}
	errs := []error{errors.New(failure.Error)}
	for _, problem := range failure.Problems {
		errs = append(errs, errors.New(problem.String()))
	}
	if response.StatusCode < http.StatusTooManyRequests {
		return nil, refusalError{errors.Join(errs...)}
	}
	return nil, errors.Join(errs...)
}

func (c *apiClient) request(ctx context.Context, path string, query url.Values, posted []byte) (*http.Request, error) {
	if !strings.Contains(c.address, "://") {
		c.address = c.defaultScheme() + "://" + c.address
	}
	base, err := url.Parse(c.address)
	if err != nil || base.Host == "" {
		return nil, fmt.Errorf("--server must be a URL such as http://%s", defaultAddress)
	}
	target := base.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), bytes.NewReader(posted))
	if err != nil {
		return nil, err
	}
	if posted != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", "application/json")
	}
	if c.tokenFile != "" {
		token, err := auth.NewTokenFile(c.tokenFile).First()
		if err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request, nil
}

// defaultScheme sends no token across a network in the clear.
func (c *apiClient) defaultScheme() string {
	host, _, _ := strings.Cut(c.address, "/")
	if c.caFile != "" || (c.tokenFile != "" && !auth.IsLoopback((&url.URL{Host: host}).Hostname())) {
		return "https"
	}
	return "http"
}

// clientCommands are those that ask a running pool.
func clientCommands() []*cobra.Command {
	return []*cobra.Command{newStatusCommand(), newViolationsCommand(), newPreviewCommand()}
}
