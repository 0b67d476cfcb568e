package loop

import (
	"log/slog"
	"sync"
	"time"
)

// logInterval is the least time between log lines about an error that persists.
const logInterval = time.Minute

// ErrorTracker holds the result of a loop's latest attempt. It keeps a retrying loop from
// filling the log, and is safe for concurrent use.
type ErrorTracker struct {
	mu     sync.Mutex
	err    error
	logged time.Time
}

// Set records a result, and logs when the subject starts failing, keeps failing or recovers.
func (t *ErrorTracker) Set(log *slog.Logger, subject string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && t.err != nil:
		log.Info(subject + " has recovered")
	case err != nil && (t.err == nil || time.Since(t.logged) > logInterval):
		log.Warn(subject+" is failing; retrying", "error", err)
		t.logged = time.Now()
	}
	t.err = err
}

// Err returns the latest result.
func (t *ErrorTracker) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}
