package notify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/api/auth"
	"github.com/shardkeeper/shardkeeper/internal/manifest"
)

const requestTimeout = 15 * time.Second

// receiver is one sort of service that takes notifications.
type receiver interface {
	// kind is its key in the settings.
	kind() string
	// check validates its settings. The error starts with the name of a field.
	check() error
	// limit is the most workloads that it is told of at once. For more, it gets a summary.
	limit() int
	send(ctx context.Context, n Notification) error
}

// endpoint is a receiver's address. Its URL may be a secret, as Slack's is, and so is in no error.
type endpoint struct {
	URL     string `json:"url"`
	URLFile string `json:"urlFile"`
	CAFile  string `json:"caFile"`

	client *http.Client
}

func (e *endpoint) check() error {
	if (e.URL == "") == (e.URLFile == "") {
		return errors.New("url or urlFile must be given, and not both")
	}
	if _, err := e.address(); err != nil {
		return err
	}
	config, err := auth.ClientTLS(e.CAFile)
	if err != nil {
		return fmt.Errorf("caFile: %w", err)
	}
	e.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, IdleConnTimeout: time.Minute},
		Timeout:   requestTimeout,
		// A redirect would turn the POST into a GET that succeeds, or send the findings elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}

// address reads the file each time, so that it can be replaced without a restart.
func (e *endpoint) address() (*url.URL, error) {
	text, field := e.URL, "url"
	if e.URLFile != "" {
		content, err := manifest.ReadSmallFile(e.URLFile)
		if err != nil {
			return nil, fmt.Errorf("urlFile: %w", err)
		}
		text, field = string(content), "urlFile: "+e.URLFile
	}
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || !isWebURL(address) {
		return nil, fmt.Errorf("%s must hold one URL that starts with https:// or http://", field)
	}
	return address, nil
}

// refusalError is an answer other than a success.
type refusalError struct {
	code       int
	retryAfter time.Duration
}

func (r refusalError) Error() string {
	return fmt.Sprintf("it answers %d %s", r.code, http.StatusText(r.code))
}

// isAboutContent reports whether the receiver has refused this notification, and might take others.
func (r refusalError) isAboutContent() bool {
	return r.code == http.StatusBadRequest || r.code == http.StatusRequestEntityTooLarge || r.code == http.StatusUnprocessableEntity
}

// post sends JSON to an address.
func (e *endpoint) post(ctx context.Context, address *url.URL, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), bytes.NewReader(body))
	if err != nil {
		return errors.Unwrap(err)
	}
	request.Header = header
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", "shardkeeper")
	response, err := e.client.Do(request)
	if err != nil {
		// The outer error quotes the URL.
		return fmt.Errorf("it cannot be reached: %w", errors.Unwrap(err))
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10)
	if response.StatusCode/100 == 2 {
		return nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return refusalError{code: response.StatusCode, retryAfter: time.Duration(seconds) * time.Second}
}
