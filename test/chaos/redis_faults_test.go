package chaos

import (
	"errors"
	"syscall"
	"time"
)

func redisFaults() []fault {
	return []fault{
		{name: "Redis flushed", target: "Redis", inject: flush},
		// This cluster is small. A large one leaves the ledger half filled for as long.
		{name: "Redis flushed, and lists slow", target: "Redis", inject: func(s *strike) (err error) {
			during(&s.gateway.stallingLists, func() {
				err = flush(s)
				s.waitAnyTime()
			})
			return err
		}},
		{name: "Redis restarted empty", target: "Redis", inject: func(s *strike) error {
			s.ledgerLost.Store(true)
			s.redis.master.Kill()
			s.waitBriefly()
			return s.redis.restartMaster(s.ctx, nil)
		}},
		{name: "Redis restarted from a recent snapshot", target: "Redis", inject: func(s *strike) error {
			if err := s.redis.takeSnapshot(s.ctx); err != nil {
				return err
			}
			s.waitBriefly()
			s.ledgerLost.Store(true)
			return s.redis.restartMaster(s.ctx, s.redis.snapshots[len(s.redis.snapshots)-1])
		}},
		{name: "Redis restarted from an old snapshot", target: "Redis", inject: func(s *strike) error {
			s.ledgerLost.Store(true)
			return s.redis.restartMaster(s.ctx, pick(s.random, s.redis.snapshots))
		}},
		{name: "Redis failed over with writes lost", target: "Redis", inject: failOver},
		{name: "Redis out of memory", target: "Redis", inject: func(s *strike) error {
			err := s.redis.master.Do(s.ctx, "CONFIG", "SET", "maxmemory", "1").Err()
			s.waitAnyTime()
			return errors.Join(err, s.redis.master.Do(s.ctx, "CONFIG", "SET", "maxmemory", "0").Err())
		}},
		{name: "Redis slow", target: "delay", inject: func(s *strike) error {
			for _, m := range s.members() {
				m.link.delay.Store(s.random.Int64N(int64(time.Second)))
				defer m.link.delay.Store(0)
			}
			s.waitAnyTime()
			return nil
		}},
		{name: "Redis cut off from the leader", target: "link", inject: func(s *strike) error { return s.cutOff(s.leader()) }},
		{name: "Redis cut off from the standby", target: "link", inject: func(s *strike) error { return s.cutOff(s.standby()) }},
		{name: "Redis cut off from a worker", target: "link", inject: func(s *strike) error { return s.cutOff(s.anyWorker()) }},
		{name: "scripts delivered twice", target: "trap", inject: func(s *strike) error { return s.redeliver(10, func() {}) }},
		{name: "scripts delivered late", target: "trap", inject: func(s *strike) error { return s.redeliver(3, s.waitBriefly) }},
	}
}

func flush(s *strike) error {
	s.ledgerLost.Store(true)
	return errors.Join(s.redis.master.Do(s.ctx, "FLUSHALL").Err(), s.redis.master.Do(s.ctx, "SCRIPT", "FLUSH").Err())
}

// failOver loses the master, to a crash or to a pause after which it still takes writes.
func failOver(s *strike) error {
	pair := s.redis
	if err := errors.Join(pair.awaitReplica(s.ctx), pair.awaitCandidate(s.ctx), pair.setReplicating(s.ctx, false)); err != nil {
		return err
	}
	s.wait(300*time.Millisecond, time.Second)
	s.ledgerLost.Store(true)
	former := pair.master
	former.Signal(pick(s.random, []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}))
	s.note("the Redis master is lost")
	err := errors.Join(pair.beHasty(s.ctx, true), pair.setReplicating(s.ctx, true), pair.awaitPromotion(s.ctx), pair.beHasty(s.ctx, false))
	s.note("the Redis replica is promoted")
	former.Signal(syscall.SIGCONT)
	s.waitBriefly()
	return errors.Join(err, pair.restartReplica(s.ctx))
}

// cutOff refuses a member's requests, or holds them and delivers them all at the end.
func (s *strike) cutOff(m *member) error {
	s.note("cut off %s", m.id())
	if s.toss() {
		during(&m.link.stalled, s.waitAnyTime)
		return nil
	}
	during(&m.link.severed, func() {
		m.link.dropConnections()
		s.waitAnyTime()
	})
	return nil
}

// redeliver drops the connections of some scripts, whose senders repeat them, and then delivers the originals.
func (s *strike) redeliver(scripts int, delay func()) error {
	for range scripts {
		anyScript := s.toss()
		caught, err := s.catch(func(_ *member, c command) bool { return c.isCommit() || (anyScript && c.isScript()) }, unprovoked)
		if err != nil || s.missed {
			return err
		}
		delay()
		caught.deliver()
	}
	return nil
}
