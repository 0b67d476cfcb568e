package kube

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// pipeListener accepts in-memory connections, which let a server run on synctest's clock.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// connectTo returns a Client whose requests go to a handler in memory. Each connection fails if dialErr returns an error.
func connectTo(t *testing.T, handler http.HandlerFunc, dialErr func() error) *Client {
	listener := make(pipeListener)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	dial := func(context.Context, string, string) (net.Conn, error) {
		if dialErr != nil && dialErr() != nil {
			return nil, dialErr()
		}
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}
	config := &rest.Config{Host: "http://127.0.0.1", Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	client, err := newClient(config, Config{QPS: 100, Burst: 100})
	require.NoError(t, err)
	return client
}

func item(name, version string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":%q}}`, name, version)
}

func list(metadata string, items ...string) string {
	return `{"kind":"NamespaceList","metadata":{` + metadata + `},"items":[` + strings.Join(items, ",") + `]}`
}

func event(eventType, object string) string {
	return `{"type":"` + eventType + `","object":` + object + "}\n"
}

func expired(metadata string) string {
	return `{"kind":"Status","apiVersion":"v1","metadata":{` + metadata + `},` +
		`"status":"Failure","reason":"Expired","code":410,"message":"too old"}`
}
