// Package testbed starts real servers on loopback, for tests, the benchmarks and the demo.
//
// A Bed ends every process that it has started. It installs nothing: make servers does.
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
	// Env is added to the environment of the processes that are started next.
	Env []string

	mu           sync.Mutex
	processes    []*Process
	reservations []net.PacketConn
}

// New returns a Bed in an existing folder.
func New(dir string) *Sandbox { return &Sandbox{Dir: dir} }

// Close kills the processes, the latest first.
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

// Port returns a free TCP port. The Bed holds the UDP port of that number, which
// keeps Beds in other processes from picking it.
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

// Loopback is the address of a port.
func Loopback(port string) string { return "127.0.0.1:" + port }

// Write creates a file in the Bed, and returns its path.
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

// findServer returns the path of a server's program.
func findServer(name string) (string, error) {
	path, err := exec.LookPath(filepath.Join(Root(), ".tools", "bin", name))
	if err != nil {
		return "", fmt.Errorf("%s is missing from .tools/bin; run make servers", name)
	}
	return path, nil
}
