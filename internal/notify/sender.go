package notify

import (
	"context"
	"errors"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

const (
	initialBackoff, maxBackoff, maxRetryAfter = time.Second, 2 * time.Minute, 10 * time.Minute
	// maxRefusals is how often one notification may be refused for its content, before it is dropped to let the others through.
	maxRefusals = 8
	// resendInterval is how long an Alertmanager that has restarted lacks its alerts.
	resendInterval = time.Minute
	// ledgerTimeout keeps a hung Redis from holding up the notification that says so.
	ledgerTimeout = 2 * time.Second
)

// sender delivers what is in one outbox, in order. Each has its own goroutine, so a dead target delays no other.
type sender struct {
	*Notifier
	*outbox
	term *ledger.Term

	failures, refusals int
	alertsSentAt       time.Time
}

func (s *sender) run(ctx context.Context) {
	var errs loop.ErrorTracker
	for ctx.Err() == nil {
		attempted, err := s.sendNext(ctx)
		if ctx.Err() != nil || ledger.IsTerminal(err) {
			return
		} else if !attempted {
			s.changed.Wait(ctx, resendInterval)
			continue
		}
		s.setResult(err)
		errs.Set(s.Log, "notifying "+s.Name, err)
		if err == nil {
			s.failures = 0
			s.attempts.WithLabelValues(s.Name, "delivered").Inc()
			continue
		}
		s.failures++
		s.attempts.WithLabelValues(s.Name, "failed").Inc()
		refusal, _ := errors.AsType[refusalError](err)
		loop.Sleep(ctx, max(loop.Backoff(s.failures, initialBackoff, maxBackoff), min(refusal.retryAfter, maxRetryAfter)))
	}
}

func (s *sender) sendNext(ctx context.Context) (attempted bool, err error) {
	alerts, next := s.takeAlerts(s.failures > 0 || time.Since(s.alertsSentAt) >= resendInterval), s.next()
	if len(alerts) == 0 && next == nil {
		return false, nil
	}
	// A deposed leader would fire an alert again that its successor has resolved.
	confirmCtx, cancel := context.WithTimeout(ctx, ledgerTimeout)
	defer cancel()
	if err := s.term.Confirm(confirmCtx); ledger.IsTerminal(err) {
		return false, err
	}
	if receiver, takesAlerts := s.receiver.(*alertmanager); takesAlerts && len(alerts) > 0 {
		if err := receiver.sendAlerts(ctx, alerts); err != nil {
			return true, err
		}
		s.alertsSentAt = time.Now()
		s.forgetEnded(alerts)
	}
	if next == nil {
		return true, nil
	}
	err = s.receiver.send(ctx, next.Notification)
	if refusal, _ := errors.AsType[refusalError](err); refusal.isAboutContent() {
		s.refusals++
	}
	if err == nil || s.refusals == maxRefusals {
		s.remove(next, err != nil)
		s.refusals = 0
	}
	return true, err
}
