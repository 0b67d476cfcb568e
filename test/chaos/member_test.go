package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/shardkeeper/shardkeeper/test/testbed"
	"github.com/shardkeeper/shardkeeper/test/testbed/remote"
)

// member is one replica of the pool. Its process is replaced at each restart.
type member struct {
	sandbox    *testbed.Sandbox
	name, port string
	program    string
	args       []string
	redisProxy *redisProxy

	// Mutex is held by the fault that is acting on the process.
	sync.Mutex
	// process is nil while the member is stopped. Its Name is its --id.
	process atomic.Pointer[testbed.Process]
	renamed int
}

func (m *member) url() remote.URL { return remote.URL("http://" + testbed.Loopback(m.port)) }

func (m *member) id() string {
	if process := m.process.Load(); process != nil {
		return process.Name
	}
	return ""
}

// start runs the process with a new ID, as a new Pod would have, or with the previous one, as a restarted container would.
func (m *member) start(ctx context.Context, newID bool) error {
	if newID {
		m.renamed++
	}
	id := fmt.Sprintf("%s.%d", m.name, m.renamed)
	args := append(slices.Clip(m.args), "--id", id, "--listen", testbed.Loopback(m.port))
	process, err := m.sandbox.Start(id, m.program, args...)
	if err != nil {
		return err
	}
	m.process.Store(process)
	_, err = remote.Await(ctx, process)
	return err
}

// health fails if the process has exited by itself, or has reported a data race.
func (m *member) health() error {
	if process := m.process.Load(); process != nil && (process.Exited() || strings.Contains(process.Log(), "DATA RACE")) {
		return fmt.Errorf("%s has exited unasked, or raced:\n%s", process.Name, process.Tail())
	}
	return nil
}

func (m *member) kill() error {
	err := m.health()
	m.process.Swap(nil).Kill()
	return err
}

func (m *member) terminate(ctx context.Context) error {
	if err := m.health(); err != nil {
		return err
	}
	process := m.process.Swap(nil)
	process.Signal(syscall.SIGTERM)
	return testbed.Until(ctx, func() error {
		if !process.Exited() || !process.Wait().Success() {
			return fmt.Errorf("%s has not exited cleanly on SIGTERM:\n%s", process.Name, process.Tail())
		}
		return nil
	})
}

func (m *member) signal(signal syscall.Signal) { m.process.Load().Signal(signal) }
