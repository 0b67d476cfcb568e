// Package testbed starts real servers on loopback, for tests, the benchmarks and the demo.
//
// A Sandbox kills every process that it has started when it is closed. The package installs nothing:
// run make servers first.
package testbed

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
)

// Ports are picked below the range that the kernel gives to outgoing connections.
const (
	firstPort = 20000
	portCount = 12000
)

// Sandbox is a folder, and the processes that run in it. It is safe for concurrent use.
type Sandbox struct {
	Dir string
	// Env is added to the environment of the processes that Start runs.
	Env []string
	// ServerEnv is added to the environment of etcd and kube-apiserver.
	ServerEnv []string

	mu           sync.Mutex
	processes    []*Process
	reservations []net.PacketConn
}

// New returns a Sandbox in an existing folder.
func New(dir string) *Sandbox { return &Sandbox{Dir: dir} }

// Close kills the processes, the latest first. It may be called more than once.
func (s *Sandbox) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, process := range slices.Backward(s.processes) {
		process.Kill()
	}
	for _, reservation := range s.reservations {
		_ = reservation.Close()
	}
}

// remove closes the Sandbox, and deletes its folder.
func (s *Sandbox) remove() {
	s.Close()
	_ = os.RemoveAll(s.Dir)
}

// Port returns a free TCP port. The Sandbox holds the UDP port of the same number until it is
// closed, so that no other Sandbox picks the port while its server is restarting.
func (s *Sandbox) Port() (string, error) {
	for range 100 {
		port := strconv.Itoa(firstPort + rand.N(portCount))
		reservation, err := net.ListenPacket("udp", Loopback(port))
		if err != nil {
			continue
		}
		s.mu.Lock()
		s.reservations = append(s.reservations, reservation)
		s.mu.Unlock()
		if listener, err := net.Listen("tcp", Loopback(port)); err == nil {
			return port, listener.Close()
		}
	}
	return "", errors.New("no free port was found")
}

// Ports returns several free ports.
func (s *Sandbox) Ports(n int) (ports []string, err error) {
	ports = make([]string, n)
	for i := 0; i < n && err == nil; i++ {
		ports[i], err = s.Port()
	}
	return ports, err
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port string) string { return "127.0.0.1:" + port }

// Write creates a file in the Sandbox's folder, and returns its path.
func (s *Sandbox) Write(name string, content []byte) (string, error) {
	path := filepath.Join(s.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, content, 0o600)
}

// Root is the top of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Tool returns the path at which make servers puts a program.
func Tool(name string) string { return filepath.Join(Root(), ".tools", "bin", name) }

func findServer(name string) (string, error) {
	path, err := exec.LookPath(Tool(name))
	if err != nil {
		return "", fmt.Errorf("%s is missing from .tools/bin; run make servers", name)
	}
	return path, nil
}
