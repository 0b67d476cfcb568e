package server

import (
	"net"
	"net/http"
	"time"
)

const (
	// clientTimeout is how long a client may take to send a request's headers, to send
	// its body, and to accept each piece of the answer.
	clientTimeout   = 10 * time.Second
	writeChunkBytes = 256 << 10
	maxHeaderBytes  = 64 << 10
)

// withBodyDeadline leaves other requests alone: a deadline would end a long poll.
func withBodyDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// The server lifts it once the body has been read to its end.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(clientTimeout))
		}
		next.ServeHTTP(w, r)
	})
}

// writeTimeoutListener drops a client that has stopped reading, whose answer would stay in memory.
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
