// Package subprocess runs a function on untrusted input in a child process, to learn whether it
// is safe to run here. OPA's parser and compiler cannot be interrupted, and a stack
// overflow ends a Go process, so only a process of their own can contain them.
//
// A trial is limited in CPU time, not wall time, so a loaded or paused machine fails no
// input. It tells only whether the function returned: the caller then runs it again for
// its result, which assumes that the same input costs about the same.
//
// The child is this very binary. The package that defines a Job calls ServeIfChild in its
// init function, so that every program and test that imports it can be the child.
package subprocess

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

const (
	// memoryLimit is the most memory that a child may use.
	memoryLimit = 256 << 20
	// cacheEntries bounds the results that a Runner caches.
	cacheEntries = 1 << 15
	// idleTimeout is how long a child waits for the next input, so that a batch needs only one.
	idleTimeout = 250 * time.Millisecond
	// crashExpiry is how long a crash is cached. The machine may have caused it, so the input is then tried again.
	crashExpiry = time.Minute
	// raceSlowdown multiplies CPU limits in a build with the race detector.
	raceSlowdown = 5
)

// Job is a function that can be tried in a child.
type Job struct {
	// Name is unique in the program.
	Name string
	// Run is called for one input at a time. It must not block, or write to standard output.
	Run func(input []byte)
}

// Failure says why an input is not safe to run. Its message can follow a subject, such as "compiling it".
//
//nolint:errname // It is a result, not a failure of Try.
type Failure struct {
	Message string `json:"message"`
	// CPULimit is the limit that was exceeded, or zero if the cause was not CPU time.
	CPULimit time.Duration `json:"cpuLimit,omitempty"`
	// expires is when to try the input again, or zero for never.
	expires time.Time
}

func (f *Failure) Error() string { return f.Message }

// appliesTo reports whether a cached failure also answers a trial with this limit.
func (f *Failure) appliesTo(cpuLimit time.Duration) bool {
	return (f.CPULimit == 0 || f.CPULimit >= cpuLimit) && (f.expires.IsZero() || time.Now().Before(f.expires))
}

// Key identifies an input to one job in one build. Another process may rely on a result with the same Key.
type Key string

// Runner tries inputs and caches the results. It is safe for concurrent use: each
// concurrent call has a child of its own. Children end when they are idle.
type Runner struct {
	job      string
	build    [sha256.Size]byte
	slowdown time.Duration
	results  *lru.Cache

	mu   sync.Mutex
	idle []*child
}

// NewRunner returns a Runner for a job. It starts children only when they are needed.
func NewRunner(job Job) *Runner {
	r := &Runner{job: job.Name, slowdown: 1, results: lru.New(cacheEntries)}
	if info, found := debug.ReadBuildInfo(); found {
		r.build = sha256.Sum256([]byte(info.String()))
		if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			r.slowdown = raceSlowdown
		}
	}
	return r
}

// Key returns the key of an input.
func (r *Runner) Key(input []byte) Key {
	sum := sha256.Sum256(input)
	sum = sha256.Sum256(slices.Concat(r.build[:], sum[:], []byte(r.job)))
	return Key(base64.RawURLEncoding.EncodeToString(sum[:15]))
}

// Try returns no Failure if the job returns from the input within the limits. An error
// says nothing about the input: ctx has ended, or no child can be started.
func (r *Runner) Try(ctx context.Context, input []byte, cpuLimit time.Duration) (*Failure, error) {
	key := r.Key(input)
	if cached, found := r.results.Get(key); found {
		if failure := cached.(*Failure); failure == nil || failure.appliesTo(cpuLimit) {
			return failure, nil
		}
	}
	failure, err := r.tryIn(ctx, r.takeIdle(), input, cpuLimit)
	if errors.Is(err, errKilled) {
		// The kernel's OOM killer may have picked the child although another process used the memory.
		failure, err = r.tryIn(ctx, nil, input, cpuLimit)
	}
	if errors.Is(err, errKilled) {
		failure, err = &Failure{Message: "was killed twice, probably for lack of memory", expires: time.Now().Add(crashExpiry)}, nil
	}
	if err == nil {
		r.results.Add(key, failure)
	}
	return failure, err
}

// tryIn starts a child if c is nil.
func (r *Runner) tryIn(ctx context.Context, c *child, input []byte, cpuLimit time.Duration) (_ *Failure, err error) {
	if c == nil {
		if c, err = startChild(ctx, r.job); err != nil {
			return nil, err
		}
	}
	status, err := c.send(ctx, input, cpuLimit*r.slowdown)
	if err == nil && status == statusDone {
		r.keepIdle(c)
		return nil, nil
	}
	c.stop()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case status == statusCPU:
		return &Failure{Message: fmt.Sprintf("takes more than the limit of %s of CPU time", cpuLimit), CPULimit: cpuLimit}, nil
	case status == statusMemory:
		return &Failure{Message: fmt.Sprintf("takes more than the limit of %d MiB of memory", memoryLimit>>20)}, nil
	case c.crashReason() != "":
		return &Failure{Message: "ends in a crash: " + c.crashReason(), expires: time.Now().Add(crashExpiry)}, nil
	}
	return nil, errKilled
}

// takeIdle returns nil if no child is idle.
func (r *Runner) takeIdle() *child {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, c := range slices.Backward(r.idle) {
		if c.idleTimer.Stop() {
			r.idle = slices.Delete(r.idle, i, i+1)
			return c
		}
	}
	return nil
}

func (r *Runner) keepIdle(c *child) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = append(r.idle, c)
	c.idleTimer = time.AfterFunc(idleTimeout, func() {
		c.stop()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.idle = slices.DeleteFunc(r.idle, func(other *child) bool { return other == c })
	})
}
