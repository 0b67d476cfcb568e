package externaldata

import (
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"
)

const (
	// Group is the API group of Providers, and of the requests that they get.
	Group = "externaldata.gatekeeper.sh"

	defaultTimeoutSeconds = 3
	maxTimeoutSeconds     = 3600
)

// Spec is the spec of a Provider.
type Spec struct {
	URL string `json:"url"`
	// Timeout bounds one request, in seconds.
	Timeout int `json:"timeout"`
	// CABundle is PEM in base64.
	CABundle string `json:"caBundle"`
}

// Validate names the first field that is wrong. It never quotes the URL, which may hold a credential.
func (s Spec) Validate() error {
	if address, err := url.Parse(s.URL); err != nil || address.Scheme != "https" || address.Hostname() == "" {
		return errors.New("spec.url must be a URL that starts with https:// and a host")
	}
	if s.Timeout < 0 || s.Timeout > maxTimeoutSeconds {
		return fmt.Errorf("spec.timeout must be a number of seconds, up to %d", maxTimeoutSeconds)
	}
	if _, found := s.authorities(); !found {
		return errors.New("spec.caBundle must hold a PEM certificate, in base64")
	}
	return nil
}

func (s Spec) timeout() time.Duration {
	return time.Duration(cmp.Or(s.Timeout, defaultTimeoutSeconds)) * time.Second
}

// authorities never returns a nil pool, which would stand for the system's.
func (s Spec) authorities() (pool *x509.CertPool, found bool) {
	pool = x509.NewCertPool()
	bundle, err := base64.StdEncoding.DecodeString(s.CABundle)
	return pool, err == nil && pool.AppendCertsFromPEM(bundle)
}
