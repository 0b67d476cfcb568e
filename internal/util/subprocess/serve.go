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
	// jobFlag and a job's name are a child's only argument.
	jobFlag = "--internal-trial="
	// stackLimit is far below the parent's, so that what fits here fits there.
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
// It then serves the parent, and exits when that has gone or a limit is passed.
func (j Job) ServeIfChild() {
	if len(os.Args) != 2 || os.Args[1] != jobFlag+j.Name {
		return
	}
	// A signal to the whole process group is for the parent to act on.
	signal.Ignore(os.Interrupt, syscall.SIGTERM)
	debug.SetMaxStack(stackLimit)
	// Garbage is collected before it can count against the limit.
	debug.SetMemoryLimit(MemoryLimit * 3 / 4)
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
		if MemoryInUse() > MemoryLimit {
			return statusMemory
		} else if cputime.Process()-start > cpuLimit {
			return statusCPU
		}
	}
}

// MemoryInUse is what this process has taken from the system.
func MemoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() - samples[1].Value.Uint64()
}
