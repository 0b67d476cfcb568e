package subprocess

import (
	"encoding/binary"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/cputime"
)

const (
	// jobFlag, followed by a job's name, is a child's only argument.
	jobFlag = "--internal-trial="
	// stackLimit is far below the parent's, so that an input which passes here cannot overflow the parent's stack.
	stackLimit = 64 << 20
	// checkInterval is the time between a child's checks of its limits.
	checkInterval = 10 * time.Millisecond
)

// A child writes one status when it has started, and one for each input.
const (
	statusReady  = 'r'
	statusDone   = 'd'
	statusCPU    = 'c'
	statusMemory = 'm'
)

// header precedes each input.
type header struct {
	CPULimit time.Duration
	Length   int64
}

// ServeIfChild returns at once, unless this process was started as a child for the job.
// It then serves the parent, and exits when the parent has gone or a limit is exceeded.
func (j Job) ServeIfChild() {
	if len(os.Args) != 2 || os.Args[1] != jobFlag+j.Name {
		return
	}
	// A signal to the whole process group is for the parent to act on.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	debug.SetMaxStack(stackLimit)
	// This makes the runtime collect garbage before it can count against the limit.
	debug.SetMemoryLimit(memoryLimit * 3 / 4)
	for status := byte(statusReady); ; {
		if _, err := os.Stdout.Write([]byte{status}); err != nil || status == statusCPU || status == statusMemory {
			os.Exit(1)
		}
		var request header
		if err := binary.Read(os.Stdin, binary.BigEndian, &request); err != nil {
			os.Exit(0)
		}
		input := make([]byte, request.Length)
		if _, err := io.ReadFull(os.Stdin, input); err != nil {
			os.Exit(1)
		}
		status = j.runWithin(input, request.CPULimit)
	}
}

func (j Job) runWithin(input []byte, cpuLimit time.Duration) (status byte) {
	start, done := cputime.Process(), make(chan struct{})
	go func() {
		j.Run(input)
		close(done)
	}()
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return statusDone
		case <-ticker.C:
		}
		if MemoryInUse() > memoryLimit {
			return statusMemory
		} else if cputime.Process()-start > cpuLimit {
			return statusCPU
		}
	}
}

// MemoryInUse returns the bytes that the Go runtime has mapped, and not released to the system.
func MemoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
