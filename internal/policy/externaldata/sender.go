package externaldata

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
	"os"
	"sync"
	"time"
)

const (
	maxResponseBytes = 4 << 20
	// maxResponseValues bounds the memory that decoding takes, which for tiny values is fifty times their text.
	maxResponseValues = 250_000
	maxHeaderBytes    = 64 << 10
	idleTimeout       = 90 * time.Second
)

// The beginnings of system_error where no response can be used. Templates put them in messages, so they equal Gatekeeper's.
const (
	sendError      = "failed to send external data request: "
	readError      = "failed to read external data response: "
	unmarshalError = "failed to unmarshal external data response: "
)

type providerRequest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Request    struct {
		Keys []string `json:"keys,omitempty"`
	} `json:"request"`
}

type providerResponse struct {
	Response *struct {
		Items []struct {
			Key string `json:"key"`
			// Value is decoded and encoded again, so that its numbers pass through float64 as they do in Gatekeeper.
			Value any    `json:"value"`
			Error string `json:"error"`
		} `json:"items"`
		SystemError string `json:"systemError"`
	} `json:"response"`
}

// sender makes the HTTP requests to one Provider. It is safe for concurrent use.
type sender struct {
	spec        Spec
	certificate *clientCertificate

	mu sync.Mutex
	// client's connections present pair.
	client *http.Client
	pair   *tls.Certificate
}

// currentClient replaces the connections when the certificate has been renewed.
func (s *sender) currentClient() *http.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	pair, _ := s.certificate.load()
	if s.client != nil {
		if pair == s.pair {
			return s.client
		}
		s.client.CloseIdleConnections()
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13}
	config.RootCAs, _ = s.spec.authorities()
	if pair != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
	}
	// A connection attempt outlives the request that began it, so it needs limits of its own.
	connectTimeout := s.spec.timeout() + time.Second
	s.pair, s.client = pair, &http.Client{
		Transport: &http.Transport{
			DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext, TLSHandshakeTimeout: connectTimeout, TLSClientConfig: config,
			IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: maxRequests, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return s.client
}

// send makes one request, within the Provider's timeout.
func (s *sender) send(ctx context.Context, keys []string) *answer {
	ctx, cancel := context.WithTimeout(ctx, s.spec.timeout())
	defer cancel()
	message := providerRequest{APIVersion: Group + "/v1beta1", Kind: "ProviderRequest"}
	message.Request.Keys = keys
	encoded, _ := json.Marshal(message)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.spec.URL, bytes.NewReader(encoded))
	if err != nil {
		return s.noResponse(sendError, err)
	}
	request.Header.Set("Content-Type", "application/json")
	// With this entry, which is not sent, net/http repeats a request on an idle connection that the provider has just closed.
	request.Header["Idempotency-Key"] = nil
	response, err := s.currentClient().Do(request)
	if err != nil {
		return s.noResponse(sendError, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	// A provider that sees the request cancelled may still send an empty response.
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return s.noResponse(readError, err)
	}
	if len(body) <= maxResponseBytes && countValues(body) <= maxResponseValues {
		if a := decodeResponse(response.StatusCode, body); a.bytes() <= maxAnswerBytes {
			return a
		}
	}
	why := fmt.Sprintf("its response is larger than the limit of %d MiB, or has too many values", maxResponseBytes>>20)
	return &answer{status: http.StatusInternalServerError, systemError: readError + why, failure: why, overloaded: true}
}

// countValues returns an upper bound on the values within a JSON text.
func countValues(text []byte) int {
	return bytes.Count(text, []byte(",")) + bytes.Count(text, []byte("{")) + bytes.Count(text, []byte("["))
}

func decodeResponse(status int, body []byte) *answer {
	var decoded providerResponse
	a := &answer{status: status, items: []item{}, failure: "its response is no ProviderResponse"}
	if err := json.Unmarshal(body, &decoded); err != nil {
		a.status, a.items, a.systemError = http.StatusInternalServerError, nil, unmarshalError+err.Error()
	} else if decoded.Response != nil {
		for _, i := range decoded.Response.Items {
			value, _ := json.Marshal(i.Value)
			a.items = append(a.items, item{key: i.Key, value: value, err: i.Error})
		}
		if a.systemError, a.failure = decoded.Response.SystemError, ""; a.systemError != "" {
			a.failure = "it has answered with a systemError"
		}
	}
	switch {
	case status >= http.StatusBadRequest:
		a.failure = fmt.Sprintf("it has answered with the HTTP status %d", status)
	case status >= http.StatusMultipleChoices:
		a.failure = "it has answered with a redirect, and those are not followed"
	}
	return a
}

// noResponse describes err by its type, because its text can quote the URL and whatever the provider has sent.
func (s *sender) noResponse(step string, err error) *answer {
	a := &answer{status: http.StatusInternalServerError, systemError: step + err.Error(), unreachable: true}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case os.IsTimeout(err):
		a.failure, a.overloaded = fmt.Sprintf("it has not answered within %s (spec.timeout)", s.spec.timeout()), true
	case untrusted:
		a.failure = "its certificate has expired, is for another host, or is not signed by spec.caBundle"
	case unresolved:
		a.failure = "the host in spec.url cannot be resolved"
	case operation != nil && operation.Op == "dial":
		a.failure = "it cannot be reached: " + operation.Err.Error()
	case operation != nil && operation.Op == "remote error":
		a.failure = fmt.Sprintf("it has refused the connection (%v); it must speak TLS 1.3, and trust the certificate in --cert-dir",
			operation.Err)
	default:
		a.failure = "the connection has ended without a response; it must speak HTTPS, and trust the certificate in --cert-dir"
	}
	return a
}
