package process

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"
)

const (
	// clientTimeout is how long a client may take to send a request's headers, to send its body, and to accept each chunk
	// of the response.
	clientTimeout   = 10 * time.Second
	writeChunkBytes = 256 << 10
	maxHeaderBytes  = 64 << 10
	idleTimeout     = 2 * time.Minute
	// shutdownTimeout is how long requests may take to finish before their connections are closed.
	shutdownTimeout = 2 * time.Second
)

// listen opens a port at once, so that a bad address fails before anything runs, and adds a runnable that serves on it.
func (p *Process) listen(ctx context.Context, address *net.TCPAddr, logMessage string, server *http.Server) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	p.listeners = append(p.listeners, listener)
	p.Log.Info(logMessage, "address", listener.Addr().String())
	listener = writeTimeoutListener{listener}
	if server.TLSConfig != nil {
		listener = tls.NewListener(listener, server.TLSConfig)
	}
	server.Handler = withBodyDeadline(server.Handler)
	server.ReadHeaderTimeout = clientTimeout
	server.IdleTimeout = idleTimeout
	server.MaxHeaderBytes = maxHeaderBytes
	server.ErrorLog = slog.NewLogLogger(p.Log.Handler(), slog.LevelDebug)
	// Given the manager.Server itself, the manager would stop it only after the drain. Clients should move to another replica
	// at once.
	p.Add(func(ctx context.Context) error {
		// Requests inherit ctx, so that long polls and watches end when the shutdown begins.
		server.BaseContext = func(net.Listener) context.Context { return ctx }
		defer server.Close()
		return (&manager.Server{Server: server, Listener: listener, ShutdownTimeout: new(shutdownTimeout)}).Start(ctx)
	})
	return nil
}

// withBodyDeadline limits the time to send a body. A request without a body gets no deadline, which would end a long poll.
func withBodyDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// net/http clears the deadline once the body has been read to its end.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(clientTimeout))
		}
		next.ServeHTTP(w, r)
	})
}

// writeTimeoutListener disconnects a client that has stopped reading, whose response would otherwise stay in memory.
// http.Server.WriteTimeout cannot do this, since it limits the whole response.
type writeTimeoutListener struct{ net.Listener }

func (l writeTimeoutListener) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &writeTimeoutConn{connection}, nil
}

type writeTimeoutConn struct{ net.Conn }

func (c *writeTimeoutConn) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		if err = c.SetWriteDeadline(time.Now().Add(clientTimeout)); err == nil {
			n, err = c.Conn.Write(data[written:min(written+writeChunkBytes, len(data))])
		}
		written += n
	}
	return written, err
}
