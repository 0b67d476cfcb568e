package ledger

import (
	"context"
	"errors"
)

// SetGuard makes every call fail while the guard refuses the stored plan, which is empty if there is none.
// Only Read still reaches Redis, to fetch the plan. SetGuard must be called before the Ledger is used.
func (l *Ledger) SetGuard(guard Guard) {
	// No other process can have written an embedded ledger, unless it was restored.
	if !l.IsEmbedded() || l.embedded.Exists(l.keys.single("plan")[0]) {
		l.guard = guard
	}
}

// Guard returns an error if this process must not use the ledger that holds the plan.
type Guard func(ctx context.Context, plan Plan) error

// Plan is an encoded plan. Plans with one revision are equal.
type Plan struct {
	Revision string
	Body     []byte
}

// checkGuard passes the latest plan that was read to the guard.
func (l *Ledger) checkGuard(ctx context.Context) error {
	if l.guard == nil {
		return nil
	}
	plan := l.lastPlan.Load()
	if plan == nil {
		return errors.New("the ledger has not been read yet")
	}
	return l.guard(ctx, *plan)
}
