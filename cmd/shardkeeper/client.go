package main

import (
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

	"github.com/shardkeeper/shardkeeper/internal/access"
	"github.com/shardkeeper/shardkeeper/internal/server"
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

// fetch decodes an answer. It refuses one that does not say whether it is complete,
// since another server's JSON would otherwise read as "no violations".
func fetch[Body server.Status | server.Page](ctx context.Context, c *apiClient, path string, query url.Values) (Body, error) {
	var body Body
	data, code, err := c.get(ctx, path, query)
	if err != nil {
		return body, err
	}
	var head struct {
		server.Failure
		Complete *bool `json:"complete"`
	}
	if json.Unmarshal(data, &head) != nil || head.Complete == nil {
		return body, fmt.Errorf("%s answered %d, and not with Shardkeeper's API; coordinators serve it, workers do not", c.address, code)
	}
	if code == http.StatusOK {
		return body, json.Unmarshal(data, &body)
	}
	if code == http.StatusUnauthorized {
		head.Error += " (--token-file)"
	}
	errs := []error{errors.New(head.Error)}
	for _, problem := range head.Problems {
		errs = append(errs, errors.New(problem.String()))
	}
	return body, errors.Join(errs...)
}

func (c *apiClient) get(ctx context.Context, path string, query url.Values) ([]byte, int, error) {
	if !strings.Contains(c.address, "://") {
		c.address = "http://" + c.address
	}
	base, err := url.Parse(c.address)
	if err != nil || base.Host == "" {
		return nil, 0, fmt.Errorf("--server must be a URL such as http://%s", defaultAddress)
	}
	target := base.JoinPath(path)
	target.RawQuery = query.Encode()
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, 0, err
	}
	if c.tokenFile != "" {
		token, err := access.NewTokenFile(c.tokenFile).First()
		if err != nil {
			return nil, 0, fmt.Errorf("--token-file: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if c.http == nil {
		secure, err := clientTLS(c.caFile)
		if err != nil {
			return nil, 0, fmt.Errorf("--ca-file: %w", err)
		}
		c.http = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure}}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot reach the pool at %s (--server): %w", c.address, errors.Unwrap(err))
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return data, response.StatusCode, err
}

// clientCommands are those that ask a running pool.
func clientCommands() []*cobra.Command {
	return []*cobra.Command{newStatusCommand(), newViolationsCommand()}
}
