package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

const (
	// WaitTimeout bounds every wait. It is far longer than needed: it only ends a test that has already failed.
	WaitTimeout = 3 * time.Minute
	// Polls slow down as a wait goes on, since they take CPU from the processes that are waited for.
	firstPollInterval = 20 * time.Millisecond
	maxPollInterval   = 200 * time.Millisecond
)

// Process is a running program, whose output goes to a file.
type Process struct {
	Name    string
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs a program in the Sandbox's folder.
func (s *Sandbox) Start(name, program string, args ...string) (*Process, error) {
	return s.start(name, program, s.Env, args)
}

func (s *Sandbox) start(name, program string, env, args []string) (*Process, error) {
	log, err := os.CreateTemp(s.Dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir = s.Dir
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()
	cmd.Env = append(cmd.Environ(), env...)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{Name: name, cmd: cmd, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = append(s.processes, p)
	return p, nil
}

// startServer runs one of the programs that make servers gets, and waits until it is ready.
func (s *Sandbox) startServer(ctx context.Context, name string, env []string, ready func() error, args ...string) (*Process, error) {
	program, err := findServer(name)
	if err != nil {
		return nil, err
	}
	p, err := s.start(name, program, env, args)
	if err != nil {
		return nil, err
	}
	return p, p.Await(ctx, ready)
}

// Await calls ready until it succeeds. It gives up as soon as the process has exited.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := Until(ctx, func() error {
		if p.Exited() {
			cancel()
		}
		return ready()
	})
	if err != nil {
		return fmt.Errorf("%s did not get ready: %w\n%s", p.Name, err, p.Tail())
	}
	return nil
}

// Until calls try until it succeeds. After WaitTimeout, or when ctx ends, it returns the last error.
func Until(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, WaitTimeout)
	defer cancel()
	for interval := firstPollInterval; ; interval = min(interval*5/4, maxPollInterval) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(interval):
		}
	}
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal does nothing to a process that has exited.
func (p *Process) Signal(signal os.Signal) {
	if p.cmd.Process.Signal(signal) == nil {
		awaitStop(p.PID(), signal)
	}
}

// Kill sends SIGKILL, and waits for the process to exit.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Wait returns how the process has ended.
func (p *Process) Wait() *os.ProcessState {
	<-p.exited
	return p.cmd.ProcessState
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Log returns the output so far.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

// Tail returns the last lines of the output.
func (p *Process) Tail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(lines[max(len(lines)-30, 0):], "")
}
