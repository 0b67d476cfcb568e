package subprocess

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// stderrBytes is how much of a child's crash report is kept.
const stderrBytes = 1024

var errKilled = errors.New("the child process was killed")

// child is the parent's handle on a child process. It belongs to one goroutine at a time.
type child struct {
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout io.Reader
	stderr prefixWriter
	// idleTimer stops the child while it is idle.
	idleTimer *time.Timer
}

// startChild returns once the child is ready, so that a failure to start is never blamed on an input.
func startChild(ctx context.Context, job string) (*child, error) {
	c := &child{cmd: exec.Command(Executable(), jobFlag+job)}
	// The child gets none of our environment. More threads, or more frequent collections, would only cost CPU.
	c.cmd.Env = []string{"GOMAXPROCS=1", "GOGC=400"}
	c.cmd.Args[0] = os.Args[0]
	c.cmd.Stderr = &c.stderr
	var errs [2]error
	c.stdin, errs[0] = c.cmd.StdinPipe()
	c.stdout, errs[1] = c.cmd.StdoutPipe()
	err := errors.Join(errs[:]...)
	if err == nil {
		err = c.cmd.Start()
	}
	if err == nil {
		defer context.AfterFunc(ctx, c.kill)()
		if status, _ := c.readStatus(); status == statusReady {
			return c, nil
		}
		c.stop()
		err = fmt.Errorf("%s %s", c.cmd.ProcessState, c.crashReason())
	}
	return nil, cmp.Or(ctx.Err(), fmt.Errorf("cannot start a child process to try policies in: %w", err))
}

// Executable returns the path at which this program can start itself.
func Executable() string {
	path, err := os.Executable()
	switch {
	case err != nil:
		// A chroot has no /proc.
		return os.Args[0]
	case runtime.GOOS == "linux":
		// This path names the running binary even after its file has been replaced.
		return "/proc/self/exe"
	}
	return path
}

// send kills the child if ctx ends first.
func (c *child) send(ctx context.Context, input []byte, cpuLimit time.Duration) (status byte, err error) {
	release := context.AfterFunc(ctx, c.kill)
	request, _ := binary.Append(nil, binary.BigEndian, header{CPULimit: cpuLimit, Length: int64(len(input))})
	if _, err = c.stdin.Write(append(request, input...)); err == nil {
		status, err = c.readStatus()
	}
	if !release() {
		return 0, ctx.Err()
	}
	return status, err
}

func (c *child) readStatus() (byte, error) {
	var status [1]byte
	_, err := io.ReadFull(c.stdout, status[:])
	return status[0], err
}

func (c *child) kill() { _ = c.cmd.Process.Kill() }

func (c *child) stop() {
	c.kill()
	_ = c.cmd.Wait()
}

// crashReason returns the Go runtime's reason for ending the stopped child, if it gave one.
func (c *child) crashReason() string {
	for line := range strings.Lines(string(c.stderr)) {
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

// prefixWriter keeps the first stderrBytes.
type prefixWriter []byte

func (w *prefixWriter) Write(p []byte) (int, error) {
	*w = append(*w, p[:min(len(p), stderrBytes-len(*w))]...)
	return len(p), nil
}
