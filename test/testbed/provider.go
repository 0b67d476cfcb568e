package testbed

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// ProviderItem is what a provider says about one key.
type ProviderItem struct {
	Key   string `json:"key"`
	Value any    `json:"value,omitempty"`
	Error string `json:"error,omitempty"`
}

// ProviderHandler answers one request for some keys.
type ProviderHandler func(w http.ResponseWriter, r *http.Request, keys []string)

// Provider is an external data provider on loopback. It speaks only TLS 1.3, and requires a client certificate.
type Provider struct {
	*httptest.Server
	// CertDir holds a client certificate for the name "first".
	CertDir string

	mu       sync.Mutex
	handler  ProviderHandler
	requests [][]string
	client   string
}

// StartProvider starts a Provider that stops with the test.
func StartProvider(t testing.TB, handler ProviderHandler) *Provider {
	t.Helper()
	p := &Provider{CertDir: t.TempDir(), handler: handler}
	p.RenewClientCertificate(t, "first")
	p.Server = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.TLS = &tls.Config{MinVersion: tls.VersionTLS13, ClientAuth: tls.RequireAnyClientCert}
	p.Config.ErrorLog = log.New(io.Discard, "", 0)
	p.StartTLS()
	t.Cleanup(func() {
		p.CloseClientConnections()
		p.Close()
	})
	return p
}

func (p *Provider) serve(w http.ResponseWriter, r *http.Request) {
	var message struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Request    struct {
			Keys []string `json:"keys"`
		} `json:"request"`
	}
	body, _ := io.ReadAll(r.Body)
	if json.Unmarshal(body, &message) != nil || r.Method != http.MethodPost || r.Header.Get("Content-Type") != "application/json" ||
		message.APIVersion != "externaldata.gatekeeper.sh/v1beta1" || message.Kind != "ProviderRequest" {
		http.Error(w, "this is no ProviderRequest", http.StatusBadRequest)
		return
	}
	p.mu.Lock()
	handler := p.handler
	p.requests, p.client = append(p.requests, message.Request.Keys), r.TLS.PeerCertificates[0].Subject.CommonName
	p.mu.Unlock()
	handler(w, r, message.Request.Keys)
}

// RenewClientCertificate replaces the files in CertDir with a certificate for another name.
func (p *Provider) RenewClientCertificate(t testing.TB, name string) {
	t.Helper()
	certFile, keyFile, err := For(t).CertificateFor("tls", name)
	require.NoError(t, err)
	for _, path := range []string{certFile, keyFile} {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(p.CertDir, filepath.Base(path)), content, 0o600))
	}
}

// Handle replaces the handler.
func (p *Provider) Handle(handler ProviderHandler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handler = handler
}

// Requests returns the keys of each request so far.
func (p *Provider) Requests() [][]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// ClientName returns the name in the client certificate of the latest request.
func (p *Provider) ClientName() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.client
}

// CABundle returns a certificate as the spec.caBundle of a Provider.
func CABundle(certificate *x509.Certificate) string {
	return base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
}

// Manifest returns the Provider object. timeout is in seconds.
func (p *Provider) Manifest(name string, timeout int) string {
	return fmt.Sprintf(`{apiVersion: externaldata.gatekeeper.sh/v1beta1, kind: Provider, metadata: {name: %s},
  spec: {url: %q, timeout: %d, caBundle: %q}}`, name, p.URL, timeout, CABundle(p.Certificate()))
}

// WriteProviderResponse writes a ProviderResponse.
func WriteProviderResponse(w io.Writer, systemError string, items ...ProviderItem) {
	_ = json.NewEncoder(w).Encode(map[string]any{
		"apiVersion": "externaldata.gatekeeper.sh/v1beta1", "kind": "ProviderResponse",
		"response": map[string]any{"idempotent": true, "items": items, "systemError": systemError},
	})
}

// Rejecting returns a handler that has the error "unsigned" for some keys, and the value "signed" for all others.
func Rejecting(rejected ...string) ProviderHandler {
	return func(w http.ResponseWriter, _ *http.Request, keys []string) {
		items := make([]ProviderItem, len(keys))
		for i, key := range keys {
			if items[i] = (ProviderItem{Key: key, Value: "signed"}); slices.Contains(rejected, key) {
				items[i] = ProviderItem{Key: key, Error: "unsigned"}
			}
		}
		WriteProviderResponse(w, "", items...)
	}
}

// Hanging is a handler that answers nothing until the client gives up.
func Hanging(_ http.ResponseWriter, r *http.Request, _ []string) { <-r.Context().Done() }

// SignedRego reports each image of a Pod for which the Provider "signatures" has an error. It ignores system_error.
const SignedRego = `violation[{"msg": msg}] {
  images := [c.image | c := input.review.object.spec.containers[_]]
  failed := external_data({"provider": "signatures", "keys": images}).errors[_]
  msg := sprintf("%s is %s", failed)
}`
