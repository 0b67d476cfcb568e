package chaos

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// redisProxy is one member's proxy to the Sentinel and the Redis servers. It listens on a port for each, and
// rewrites the ports in the Sentinel's answers, so that the member never bypasses it.
type redisProxy struct {
	// ports maps each server's port to the proxy's.
	ports map[string]string
	// severed drops connections, stalled holds requests, and delay slows them.
	severed, stalled atomic.Bool
	delay            atomic.Int64
	// inspect sees each command first, and says whether to pass it on. If not, the connection is dropped.
	inspect func(command) bool

	listeners []net.Listener
	open      sync.Map
}

// command is one request to Redis, as it was sent.
type command struct {
	text []byte
	port string
}

func (c command) isScript() bool { return c.has("evalsha\r\n") }

// isCommit reports whether this is a worker's write of a finding.
func (c command) isCommit() bool { return c.isOnOneKind() && c.has(":journal\r\n") && c.has(":rule:") }

// isOnOneKind reports whether this is a script, other than those that verify or empty the whole ledger.
func (c command) isOnOneKind() bool { return c.isScript() && !c.has(":opas\r\n") }

// isPartitionRead reports whether this is an evaluator's read of a partition.
func (c command) isPartitionRead() bool {
	return c.isOnOneKind() && c.has("#\r\n") && c.has(":findings:")
}

// isPartitionCommit reports whether this is a reader's write to partitions, of an object whose key has a text.
func (c command) isPartitionCommit(key string) bool {
	return c.isOnOneKind() && c.has("#\r\n") && !c.has(":findings:") && c.has(key)
}

func (c command) has(text string) bool { return bytes.Contains(c.text, []byte(text)) }

// deliver sends the command on a new connection, so it arrives even if its sender has died.
func (c command) deliver() {
	server, err := net.Dial("tcp", testbed.Loopback(c.port))
	if err != nil {
		return
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := server.Write(c.text); err == nil {
		_, _ = server.Read(make([]byte, 1))
	}
}

func newRedisProxy(sandbox *testbed.Sandbox, sentinelPort string, redisPorts []string, inspect func(command) bool) (*redisProxy, error) {
	l := &redisProxy{ports: map[string]string{}, inspect: inspect}
	for _, port := range append([]string{sentinelPort}, redisPorts...) {
		own, err := sandbox.Port()
		if err != nil {
			return nil, err
		}
		listener, err := net.Listen("tcp", testbed.Loopback(own))
		if err != nil {
			return nil, err
		}
		l.ports[port] = own
		l.listeners = append(l.listeners, listener)
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go l.forward(client, port, port == sentinelPort)
			}
		}()
	}
	return l, nil
}

func (p *redisProxy) forward(client net.Conn, port string, isSentinel bool) {
	defer client.Close()
	p.open.Store(client, nil)
	defer p.open.Delete(client)
	server, err := net.Dial("tcp", testbed.Loopback(port))
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer client.Close()
		if isSentinel {
			p.copyWithOwnPorts(client, server)
		} else {
			_, _ = io.Copy(client, server)
		}
	}()
	for requests := bufio.NewReader(client); ; {
		text, err := readCommand(requests)
		for p.stalled.Load() {
			time.Sleep(20 * time.Millisecond)
		}
		time.Sleep(time.Duration(p.delay.Load()))
		if err != nil || p.severed.Load() || !p.inspect(command{text: text, port: port}) {
			return
		}
		if _, err := server.Write(text); err != nil {
			return
		}
	}
}

// copyWithOwnPorts keeps the lengths of RESP strings valid only because all of a Sandbox's ports have five digits.
func (p *redisProxy) copyWithOwnPorts(client io.Writer, sentinel io.Reader) {
	for lines := bufio.NewReader(sentinel); ; {
		line, err := lines.ReadBytes('\n')
		for port, own := range p.ports {
			line = bytes.ReplaceAll(line, []byte(port), []byte(own))
		}
		if _, writeErr := client.Write(line); err != nil || writeErr != nil {
			return
		}
	}
}

// readCommand reads an array of bulk strings.
func readCommand(r *bufio.Reader) ([]byte, error) {
	var text bytes.Buffer
	length := func(format string) (n int64, err error) {
		line, err := r.ReadString('\n')
		text.WriteString(line)
		if err == nil {
			_, err = fmt.Sscanf(line, format, &n)
		}
		return n, err
	}
	parts, err := length("*%d")
	for ; parts > 0 && err == nil; parts-- {
		var size int64
		if size, err = length("$%d"); err == nil {
			_, err = io.CopyN(&text, r, size+int64(len("\r\n")))
		}
	}
	return text.Bytes(), err
}

func (p *redisProxy) dropConnections() {
	p.open.Range(func(client, _ any) bool {
		_ = client.(net.Conn).Close()
		return true
	})
}

func (p *redisProxy) close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	p.stalled.Store(false)
	p.dropConnections()
}
