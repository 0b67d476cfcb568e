package loop

import (
	"log/slog"
	"sync"
	"time"
)

// reminder is the least time between log lines about one lasting trouble.
const reminder = time.Minute

// Trouble is the outcome of a loop's latest attempt. It keeps a retrying loop from
// filling the log, and is safe for concurrent use.
type Trouble struct {
	mu     sync.Mutex
	err    error
	logged time.Time
}

// Set records an outcome, and logs when trouble with the subject begins, lasts or ends.
func (t *Trouble) Set(log *slog.Logger, subject string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil && t.err != nil:
		log.Info(subject + " has recovered")
	case err != nil && (t.err == nil || time.Since(t.logged) > reminder):
		log.Warn(subject+" is failing; retrying", "error", err)
		t.logged = time.Now()
	}
	t.err = err
}

// Err returns the latest outcome.
func (t *Trouble) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}
