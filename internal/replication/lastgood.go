package replication

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// SaveLastGood keeps the ledger's last good texts in step with the Store, until ctx
// ends. It is the leader's duty.
func (s *Store) SaveLastGood(ctx context.Context, term *ledger.Term) {
	// stored is nil while it is not known what the ledger holds.
	var stored map[string]string
	for next := true; next; next = loop.Sleep(ctx, pool.HeartbeatInterval/5) {
		var err error
		if stored == nil {
			stored, err = term.LastGood(ctx)
		}
		state := s.Current()
		if err == nil && !state.Stale {
			err = state.saveLastGood(ctx, term, stored)
		}
		if err != nil {
			stored = nil
			continue
		}
		select {
		case <-state.superseded.done:
		case <-ctx.Done():
		}
	}
}

func (s *State) saveLastGood(ctx context.Context, term *ledger.Term, stored map[string]string) error {
	for name, text := range s.lastGood {
		if stored[name] == text {
			continue
		}
		if err := term.SaveLastGood(ctx, name, text); err != nil {
			return err
		}
		stored[name] = text
	}
	for name := range stored {
		if _, kept := s.lastGood[name]; kept || !s.Views[DefaultView].KnownAbsent(name) {
			continue
		}
		if err := term.SaveLastGood(ctx, name, ""); err != nil {
			return err
		}
		delete(stored, name)
	}
	return nil
}
