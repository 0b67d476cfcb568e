package process

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/kube"
	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// newProcess returns a Process whose API server answers every request with an error.
func newProcess(t *testing.T) *Process {
	apiServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	t.Cleanup(apiServer.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	const text = "clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c"
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, text, apiServer.URL), 0o600))
	cluster, err := kube.Connect(kube.Config{Kubeconfig: kubeconfig, QPS: 100, Burst: 100})
	require.NoError(t, err)
	store := ledger.NewEmbedded()
	t.Cleanup(store.Close)
	p := New(store, cluster, slog.New(slog.DiscardHandler))
	t.Cleanup(p.Close)
	return p
}

// start runs a process. stop ends its context, and wait returns the result of Run.
func start(t *testing.T, p *Process) (stop func(), wait func() error) {
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	wait = sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() { _ = wait() })
	return stop, wait
}

func get(t *testing.T, listener net.Listener, path string) (code int, body string) {
	response, err := http.Get("http://" + listener.Addr().String() + path)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestProbesAreServedWhileTheAPIServerIsDown(t *testing.T) {
	p := newProcess(t)
	p.AddReadinessCheck("worker", func() error { return nil })
	healthy, ready := func() bool { return true }, func() bool { return false }
	require.NoError(t, p.ServeHealth(t.Context(), Serving{HealthEndpoint: "127.0.0.1:0"}, healthy, ready))
	start(t, p)
	for path, want := range map[string]int{"/healthz": 200, "/metrics": 200, "/health": 200, "/ready": 500, "/readyz": 503} {
		code, _ := get(t, p.listeners[0], path)
		require.Equal(t, want, code, path)
	}
	_, body := get(t, p.listeners[0], "/readyz")
	require.Regexp(t, `^API server: the API server .*\nworker: ok\n$`, body)
}

func TestShutdownEndsLongPollsAtOnceAndWaitsForTheDrain(t *testing.T) {
	p := newProcess(t)
	polling, pollEnded := make(chan struct{}), make(chan struct{})
	longPoll := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(polling)
		<-r.Context().Done()
		close(pollEnded)
	})
	require.NoError(t, p.Serve(t.Context(), Serving{Listen: "127.0.0.1:0"}, longPoll, true))
	drained := false
	p.AddLoop(func(ctx context.Context) {
		<-ctx.Done()
		// This would block for ever if the server were stopped only after the drain.
		<-pollEnded
		drained = true
	})
	stop, wait := start(t, p)
	go func() {
		<-polling
		stop()
	}()
	code, _ := get(t, p.listeners[0], "/")
	require.Equal(t, http.StatusOK, code)
	require.NoError(t, wait())
	require.True(t, drained)
}

func TestAFailedRunnableStopsTheProcess(t *testing.T) {
	p := newProcess(t)
	failure := errors.New("it has failed")
	p.Add(func(context.Context) error { return failure })
	require.ErrorIs(t, p.Run(t.Context()), failure)
}

func TestAProcessThatIsStoppedAsItStartsReturns(t *testing.T) {
	p := newProcess(t)
	require.NoError(t, p.Serve(t.Context(), Serving{Listen: "127.0.0.1:0"}, p.NewMux(), false))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, p.Run(ctx))
}

// writeKeyPair replaces the serving certificate, and returns it as a client would see it.
func writeKeyPair(t *testing.T, s Serving, prefix string) []byte {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	for path, block := range map[string]*pem.Block{
		s.CertFile: {Type: "CERTIFICATE", Bytes: certificate}, s.KeyFile: {Type: "PRIVATE KEY", Bytes: key},
	} {
		require.NoError(t, os.WriteFile(path, append([]byte(prefix), pem.EncodeToMemory(block)...), 0o600))
	}
	return certificate
}

func servedCertificate(t *testing.T, p *Process) []byte {
	connection, err := tls.Dial("tcp", p.listeners[0].Addr().String(), &tls.Config{InsecureSkipVerify: true})
	require.NoError(t, err)
	defer connection.Close()
	return connection.ConnectionState().PeerCertificates[0].Raw
}

func tlsServing(t *testing.T) Serving {
	dir := t.TempDir()
	return Serving{Listen: "127.0.0.1:0", CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key")}
}

func TestARenewedCertificateIsServed(t *testing.T) {
	t.Run("plain", func(t *testing.T) { testRenewal(t, "") })
	t.Run("with a byte order mark", func(t *testing.T) { testRenewal(t, "\uFEFF") })
}

func testRenewal(t *testing.T, prefix string) {
	p := newProcess(t)
	serving := tlsServing(t)
	first := writeKeyPair(t, serving, prefix)
	require.NoError(t, p.Serve(t.Context(), serving, p.NewMux(), false))
	start(t, p)
	require.Equal(t, first, servedCertificate(t, p))

	require.NoError(t, os.WriteFile(serving.KeyFile, []byte("half of a renewal"), 0o600))
	require.Equal(t, first, servedCertificate(t, p))
	second := writeKeyPair(t, serving, prefix)
	testbed.Eventually(t, func() error {
		if !bytes.Equal(second, servedCertificate(t, p)) {
			return errors.New("the old certificate is still served")
		}
		return nil
	})
}

func TestControllerRuntimeLogsOneLevelLower(t *testing.T) {
	for level, want := range map[slog.Level][]string{slog.LevelDebug: {"DEBUG", "WARN"}, slog.LevelInfo: {"WARN"}, slog.LevelError: nil} {
		var logs strings.Builder
		log := logr.FromSlogHandler(libraryLogs{slog.NewTextHandler(&logs, &slog.HandlerOptions{Level: level})}).WithValues("key", "value")
		log.Info("starting server")
		log.Error(errors.New("it has failed"), "failed read certificate")
		require.Equal(t, want, regexp.MustCompile(`DEBUG|INFO|WARN|ERROR`).FindAllString(logs.String(), -1), level)
	}
}
