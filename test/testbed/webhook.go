package testbed

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
)

// MutatingWebhook serves an admission webhook until the test ends, and returns the YAML of its
// MutatingWebhookConfiguration. patch gets an object's JSON, and returns a JSON patch or "".
func (s *Sandbox) MutatingWebhook(t testing.TB, group, resource string, patch func(object []byte) string) string {
	t.Helper()
	certFile, keyFile, err := s.Certificate("webhook")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		t.Fatal(err)
	}
	authority, err := os.ReadFile(certFile)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if operations := patch(review.Request.Object.Raw); operations != "" {
			review.Response.Patch = []byte(operations)
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		}
		review.Request = nil
		_ = json.NewEncoder(w).Encode(review)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: test},
		webhooks: [{name: test.example.com, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30,
		clientConfig: {url: %q, caBundle: %q},
		rules: [{operations: [CREATE, UPDATE], apiGroups: [%q], apiVersions: ["*"], resources: [%q]}]}]}`,
		server.URL, base64.StdEncoding.EncodeToString(authority), group, resource)
}
