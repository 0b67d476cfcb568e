package coordinator

import (
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// task is a function that runs in its own goroutine. Its result and err may be read once it has finished.
type task[T any] struct {
	done   chan struct{}
	result T
	err    error
}

// startTask notifies only on success, so that a failure is retried at the pace of heartbeats. The notifier may be nil.
func startTask[T any](succeeded loop.Notifier, run func() (T, error)) *task[T] {
	t := &task[T]{done: make(chan struct{})}
	go func() {
		t.result, t.err = run()
		close(t.done)
		if t.err == nil {
			succeeded.Notify()
		}
	}()
	return t
}

// finished is false for a nil task.
func (t *task[T]) finished() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// wait reports whether the task has finished within the timeout.
func (t *task[T]) wait(timeout time.Duration) bool {
	select {
	case <-t.done:
		return true
	case <-time.After(timeout):
		return false
	}
}
