package server

import (
	"net"
	"net/http"
	"time"
)

const (
	// clientPatience is how long a client may take to send a request's headers, to send
	// its body, and to accept each piece of the answer.
	clientPatience = 10 * time.Second
	answerPiece    = 256 << 10
	maxHeaderBytes = 64 << 10
)

// withBodyDeadline leaves other requests alone: a deadline would end a long poll.
func withBodyDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			// The server lifts it once the body has been read to its end.
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(clientPatience))
		}
		next.ServeHTTP(w, r)
	})
}

// impatientListener drops a client that has stopped reading, whose answer would stay in memory.
type impatientListener struct{ net.Listener }

func (l impatientListener) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &impatientConn{connection}, nil
}

type impatientConn struct{ net.Conn }

func (c *impatientConn) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		var n int
		if err = c.SetWriteDeadline(time.Now().Add(clientPatience)); err == nil {
			n, err = c.Conn.Write(data[written:min(written+answerPiece, len(data))])
		}
		written += n
	}
	return written, err
}
