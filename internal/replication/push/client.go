package push

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/replication"
)

const (
	dialTimeout = 2 * time.Second
	// A request gets requestTimeout, and a second more for each bytesPerSecond of its body.
	requestTimeout = 15 * time.Second
	bytesPerSecond = 1 << 20
	// defaultMaxLength is OPA's default for server.decoding.max_length.
	defaultMaxLength = 256 << 20
	// concurrentRequests bounds the requests in flight to one OPA.
	concurrentRequests = 64
)

// ClientConfig holds the credentials for all pushed OPAs.
type ClientConfig struct {
	// Token returns the bearer token, which is empty for none.
	Token func() (string, error)
	// TLS may be nil.
	TLS *tls.Config
}

// ParseURL returns the root of an OPA's API. It ends in /v1 unless another path is given.
func ParseURL(text string) (*url.URL, error) {
	base, err := url.Parse(text)
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Host == "" ||
		// An unescaped / ? or # in a password leaves the rest of it here, where it would be logged.
		strings.Contains(base.Path+base.RawQuery+base.Fragment, "@") {
		return nil, errors.New("--opa-url must look like http://localhost:8181/v1")
	}
	base.Path = cmp.Or(strings.TrimRight(base.Path, "/"), "/v1")
	return base, nil
}

// client calls the REST API of one OPA.
type client struct {
	base  *url.URL
	token func() (string, error)
	http  *http.Client
	// readsAreLogged means that the OPA does not let us use its Compile API.
	readsAreLogged atomic.Bool
}

func newClient(base *url.URL, config ClientConfig) *client {
	return &client{base: base, token: config.Token, http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig: config.TLS.Clone(), IdleConnTimeout: time.Minute,
		},
		// A redirected write would turn into a GET, and seem to succeed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// apiError is an error response from OPA.
type apiError struct {
	status int
	replication.LoadError
}

func (e *apiError) Error() string {
	if e.status == http.StatusUnauthorized || e.status == http.StatusForbidden {
		return fmt.Sprintf("OPA answered %d: check --opa-auth-token-file and its system.authz policy", e.status)
	}
	return fmt.Sprintf("OPA answered %d: %s", e.status, &e.LoadError)
}

// isPermanent reports whether the request will fail until someone changes the OPA or our token.
func (e *apiError) isPermanent() bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, e.status)
}

// apiErrorWith returns the body of an error response with the status, or nil for any other error.
func apiErrorWith(status int, err error) *replication.LoadError {
	if apiErr, ok := errors.AsType[*apiError](err); ok && apiErr.status == status {
		return &apiErr.LoadError
	}
	return nil
}

type request struct {
	method string
	// path is escaped already.
	path string
	body []byte
	// onlyIfAbsent makes a PUT do nothing where there is a document.
	onlyIfAbsent bool
}

func (c *client) do(ctx context.Context, r request) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+time.Duration(len(r.body)/bytesPerSecond)*time.Second)
	defer cancel()
	outgoing, err := http.NewRequestWithContext(ctx, r.method, c.base.String()+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	if token, err := c.token(); err != nil {
		return nil, err
	} else if token != "" {
		outgoing.Header.Set("Authorization", "Bearer "+token)
	}
	if r.onlyIfAbsent {
		outgoing.Header.Set("If-None-Match", "*")
	}
	response, err := c.http.Do(outgoing)
	if err != nil {
		return nil, fmt.Errorf("OPA does not answer: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode/100 == 2 || response.StatusCode == http.StatusNotModified {
		return body, err
	}
	apiErr := &apiError{status: response.StatusCode}
	_ = json.Unmarshal(body, &apiErr.LoadError)
	apiErr.Message = cmp.Or(apiErr.Message, http.StatusText(response.StatusCode))
	return nil, apiErr
}

// get returns the result of a GET, or the zero value where OPA has none.
func get[Result any](ctx context.Context, c *client, path string) (Result, error) {
	var response struct {
		Result Result `json:"result"`
	}
	body, err := c.do(ctx, request{method: http.MethodGet, path: path})
	if err == nil {
		if err = json.Unmarshal(body, &response); err != nil {
			err = fmt.Errorf("the answer to GET %s is not OPA's: %w", path, err)
		}
	}
	return response.Result, err
}

func dataPath(path []string) string {
	escaped := "/data"
	for _, step := range path {
		escaped += "/" + url.PathEscape(step)
	}
	return escaped
}

// ensure creates a document, with its parents, unless there is one.
func (c *client) ensure(ctx context.Context, path []string, body []byte) error {
	_, err := c.do(ctx, request{method: http.MethodPut, path: dataPath(path), body: body, onlyIfAbsent: true})
	return err
}

// ensureParent creates an empty object unless there is one. OPA rejects any write above a bundle's
// root, so there it writes a child beside the root, which creates the parents, and deletes that again.
func (c *client) ensureParent(ctx context.Context, path []string) error {
	err := c.ensure(ctx, path, []byte("{}"))
	if apiErrorWith(http.StatusBadRequest, err) == nil {
		return err
	}
	// No resource or ConfigMap can have this name.
	placeholder := append(slices.Clip(path), "_shardkeeper")
	if err := c.ensure(ctx, placeholder, []byte("{}")); err != nil {
		return err
	}
	_, err = c.do(ctx, request{method: http.MethodDelete, path: dataPath(placeholder)})
	if apiErrorWith(http.StatusNotFound, err) != nil {
		return nil
	}
	return err
}

// maxLength returns OPA's limit on the size of a request, or the default if its configuration cannot be read.
func (c *client) maxLength(ctx context.Context) int {
	type config struct {
		Server struct {
			Decoding struct {
				MaxLength int `json:"max_length"`
			} `json:"decoding"`
		} `json:"server"`
	}
	if found, _ := get[config](ctx, c, "/config"); found.Server.Decoding.MaxLength > 0 {
		return found.Server.Decoding.MaxLength
	}
	return defaultMaxLength
}
