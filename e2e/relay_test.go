package e2e

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardkeeper/shardkeeper/internal/testbed"
)

// relay passes connections on to the API server, counts what that sends, and can cut them.
type relay struct {
	// kubeconfig is the flag that leads through it.
	kubeconfig string
	received   atomic.Int64

	mu   sync.Mutex
	open []net.Conn
}

func (s *stage) relay() *relay {
	listener, err := net.Listen("tcp", testbed.Loopback("0"))
	require.NoError(s.t, err)
	config, err := os.ReadFile(s.kube.Kubeconfig(s.user))
	require.NoError(s.t, err)
	path := s.file("kubeconfig-"+listener.Addr().String(), strings.ReplaceAll(string(config), testbed.Loopback(s.kube.Port), listener.Addr().String()))
	r := &relay{kubeconfig: "--kubeconfig=" + path}
	s.t.Cleanup(func() {
		_ = listener.Close()
		r.cut()
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go r.pass(client, testbed.Loopback(s.kube.Port))
		}
	}()
	return r
}

func (r *relay) pass(client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	r.mu.Lock()
	r.open = append(r.open, client, server)
	r.mu.Unlock()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, io.TeeReader(server, r))
}

func (r *relay) Write(p []byte) (int, error) {
	r.received.Add(int64(len(p)))
	return len(p), nil
}

func (r *relay) cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, connection := range r.open {
		_ = connection.Close()
	}
	r.open = nil
}

func readManual(t testing.TB, page string) string {
	text, err := os.ReadFile(filepath.Join(testbed.Root(), "docs", page))
	require.NoError(t, err)
	return string(text)
}
