package ledger

import (
	"context"
	"errors"
)

// SetGuard makes every call fail while check refuses the stored plan, which is empty if there is none. Only the read
// that finds the plan still reaches Redis. Restrict is called before the Ledger is used.
func (l *Ledger) SetGuard(check func(ctx context.Context, plan Plan) error) {
	// No other process can have written an embedded ledger.
	if !l.IsEmbedded() {
		l.guard = check
	}
}

// Guard returns an error if this process must not use the ledger that holds the plan.
type Guard func(ctx context.Context, plan Plan) error

// Plan is an encoded plan. Plans with one revision are equal.
type Plan struct {
	Revision string
	Body     []byte
}

// checkGuard judges the latest plan that was read.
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
