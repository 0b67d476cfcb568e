package push

import (
	"bytes"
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
	"strconv"
	"strings"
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
	// concurrentRequests bounds those that are sent to one OPA together.
	concurrentRequests = 64
)

// ClientConfig says how to reach OPAs. All share it.
type ClientConfig struct {
	// Token returns the bearer token, which is empty for none.
	Token func() (string, error)
	// TLS may be nil.
	TLS *tls.Config
}

// ParseURL returns the root of an OPA's API. It ends in /v1 unless another path is given.
func ParseURL(text string) (*url.URL, error) {
	base, err := url.Parse(text)
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Host == "" || strings.Contains(base.Path+base.RawQuery+base.Fragment, "@") {
		return nil, errors.New("--opa-url must look like http://localhost:8181/v1")
	}
	if base.Path = strings.TrimRight(base.Path, "/"); base.Path == "" {
		base.Path = "/v1"
	}
	return base, nil
}

// client speaks to one OPA.
type client struct {
	base  *url.URL
	token func() (string, error)
	http  *http.Client
}

func newClient(base *url.URL, access ClientConfig) *client {
	return &client{base: base, token: access.Token, http: &http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig: access.TLS.Clone(), IdleConnTimeout: time.Minute,
		},
		// A redirected write would turn into a read, and pass for done.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// apiError is an answer other than success.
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

// asAPIError returns what OPA said, if it answered with a status.
func asAPIError(err error, status int) (*replication.LoadError, bool) {
	answer, ok := errors.AsType[*apiError](err)
	if !ok || answer.status != status {
		return nil, false
	}
	return &answer.LoadError, true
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
	refusal := &apiError{status: response.StatusCode}
	if _ = json.Unmarshal(body, &refusal.LoadError); refusal.Message == "" {
		refusal.Message = http.StatusText(response.StatusCode)
	}
	return nil, refusal
}

// get returns the result of a GET, or nil where OPA has none.
func get[Result any](ctx context.Context, c *client, path string) (*Result, error) {
	body, err := c.do(ctx, request{method: http.MethodGet, path: path})
	if err != nil {
		return nil, err
	}
	var answer struct {
		Result *Result `json:"result"`
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, fmt.Errorf("the answer to GET %s is not OPA's: %w", path, err)
	}
	return answer.Result, nil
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

// unaddressable reports whether a GET cannot name a step: OPA refuses quotes, and takes 007 for 7.
func unaddressable(step string) bool {
	number, err := strconv.ParseInt(step, 10, 64)
	return strings.Contains(step, `"`) || (err == nil && strconv.FormatInt(number, 10) != step)
}

// read returns a document as JSON, or nil where there is none.
func (c *client) read(ctx context.Context, path []string) ([]byte, error) {
	if slices.ContainsFunc(path, unaddressable) {
		parent, err := c.read(ctx, path[:len(path)-1])
		return member(parent, path[len(path)-1]), err
	}
	body, err := c.do(ctx, request{method: http.MethodGet, path: dataPath(path)})
	if err == nil && !json.Valid(body) {
		err = fmt.Errorf("the answer to GET %s is not OPA's", dataPath(path))
	}
	return member(body, "result"), err
}

// member is nil unless the JSON is an object that has the name.
func member(document []byte, name string) []byte {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(document, &members)
	return members[name]
}

// ensureParent is ensure for an object that others may share. OPA refuses any write above a
// bundle's root, but creates the parents of a write beside it.
func (c *client) ensureParent(ctx context.Context, path []string) error {
	err := c.ensure(ctx, path, []byte("{}"))
	if _, refused := asAPIError(err, http.StatusBadRequest); !refused {
		return err
	}
	// No resource or ConfigMap can have this name.
	placeholder := append(slices.Clip(path), "_shardkeeper")
	if err := c.ensure(ctx, placeholder, []byte("{}")); err != nil {
		return err
	}
	_, err = c.do(ctx, request{method: http.MethodDelete, path: dataPath(placeholder)})
	if _, absent := asAPIError(err, http.StatusNotFound); absent {
		return nil
	}
	return err
}

// maxLength is OPA's limit on a request. It is the default when OPA will not say.
func (c *client) maxLength(ctx context.Context) int {
	type config struct {
		Server struct {
			Decoding struct {
				MaxLength int `json:"max_length"`
			} `json:"decoding"`
		} `json:"server"`
	}
	if found, _ := get[config](ctx, c, "/config"); found != nil && found.Server.Decoding.MaxLength > 0 {
		return found.Server.Decoding.MaxLength
	}
	return defaultMaxLength
}
