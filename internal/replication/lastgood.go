package replication

import (
	"context"

	"github.com/shardkeeper/shardkeeper/internal/ledger"
	"github.com/shardkeeper/shardkeeper/internal/pool"
	"github.com/shardkeeper/shardkeeper/internal/util/loop"
)

// lastGoodName is the name under which the ledger keeps a key's last good text. It starts with the ID of the key's source.
func lastGoodName(role pool.Role, keyID string) string { return pool.PathID(role) + keyID }

// SaveLastGood copies the last good texts of policies and data into the ledger, so that they outlive
// this process. The leader runs it until ctx ends.
func (s *Store) SaveLastGood(ctx context.Context, term *ledger.Term) {
	// stored is nil while it is not known what the ledger holds.
	var stored map[string]string
	for ; ctx.Err() == nil; loop.Sleep(ctx, pool.HeartbeatInterval/5) {
		var err error
		if stored == nil {
			stored, err = term.LastGood(ctx)
		}
		state := s.Current()
		if err == nil && !state.BehindLedger {
			err = state.saveLastGood(ctx, term, stored)
		}
		if err != nil {
			stored = nil
			continue
		}
		select {
		case <-state.Superseded.Done():
		case <-ctx.Done():
		}
	}
}

// saveLastGood writes what differs from stored, and updates stored.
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
