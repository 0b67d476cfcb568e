package testbed

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
)

// Relay is a TCP proxy to an API server. It counts the bytes that the server sends, and can cut the connections.
type Relay struct {
	// Kubeconfig is the path of a kubeconfig that connects through the Relay.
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
	server := Loopback(k.Port)
	own := r.listener.Addr().String()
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
	splice(client, server, io.TeeReader(server, &r.received))
}

// Splice copies between two connections in both directions, until either one ends. It closes the server's.
func Splice(client, server net.Conn) { splice(client, server, server) }

func splice(client, server net.Conn, responses io.Reader) {
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, responses)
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
