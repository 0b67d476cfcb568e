package testbed

import (
	"bytes"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
)

// Relay passes connections on to an API server, counts what that sends, and can cut them.
type Relay struct {
	// Kubeconfig is the path of one that leads through the Relay.
	Kubeconfig string

	listener net.Listener
	received counter

	mu   sync.Mutex
	open []net.Conn
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// StartRelay returns a Relay for a user. The caller closes it.
func (k *Kube) StartRelay(user string) (*Relay, error) {
	config, err := os.ReadFile(k.Kubeconfig(user))
	if err != nil {
		return nil, err
	}
	r := &Relay{}
	if r.listener, err = net.Listen("tcp", Loopback("0")); err != nil {
		return nil, err
	}
	server, own := Loopback(k.Port), r.listener.Addr().String()
	if r.Kubeconfig, err = k.sandbox.Write("kubeconfig-"+own, bytes.ReplaceAll(config, []byte(server), []byte(own))); err != nil {
		r.Close()
		return nil, err
	}
	go func() {
		for client, err := r.listener.Accept(); err == nil; client, err = r.listener.Accept() {
			go r.forward(client, server)
		}
	}()
	return r, nil
}

func (r *Relay) forward(client net.Conn, address string) {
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
	_, _ = io.Copy(client, io.TeeReader(server, &r.received))
}

// Received is how many bytes the API server has sent.
func (r *Relay) Received() int64 { return r.received.Load() }

// Cut closes the connections that are open.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, connection := range r.open {
		_ = connection.Close()
	}
	r.open = nil
}

// Close cuts the connections, and accepts no more.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.Cut()
}

// Proxy starts a server whose handler may pass requests on to the OPA. The caller closes it.
func (o *OPA) Proxy(handle func(w http.ResponseWriter, r *http.Request, opa http.Handler)) *httptest.Server {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: Loopback(o.Port)})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, proxy) }))
}
