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
		{name: "Redis flushed, and lists slow", target: "Redis", inject: func(s *injection) (err error) {
			during(&s.apiProxy.stallingLists, func() {
				err = flush(s)
				s.waitRandomly()
			})
			return err
		}},
		{name: "Redis restarted empty", target: "Redis", inject: func(s *injection) error {
			s.ledgerLost.Store(true)
			s.redis.master.Kill()
			s.waitBriefly()
			return s.redis.restartMaster(s.ctx, nil)
		}},
		{name: "Redis restarted from a recent snapshot", target: "Redis", inject: func(s *injection) error {
			if err := s.redis.takeSnapshot(s.ctx); err != nil {
				return err
			}
			s.waitBriefly()
			s.ledgerLost.Store(true)
			return s.redis.restartMaster(s.ctx, s.redis.snapshots[len(s.redis.snapshots)-1])
		}},
		{name: "Redis restarted from an old snapshot", target: "Redis", inject: func(s *injection) error {
			s.ledgerLost.Store(true)
			return s.redis.restartMaster(s.ctx, pick(s.random, s.redis.snapshots))
		}},
		{name: "Redis failed over with writes lost", target: "Redis", inject: failOver},
		{name: "Redis out of memory", target: "Redis", inject: func(s *injection) error {
			err := s.redis.master.Do(s.ctx, "CONFIG", "SET", "maxmemory", "1").Err()
			s.waitRandomly()
			return errors.Join(err, s.redis.master.Do(s.ctx, "CONFIG", "SET", "maxmemory", "0").Err())
		}},
		{name: "Redis slow", target: "delay", inject: func(s *injection) error {
			for _, m := range s.members() {
				m.redisProxy.delay.Store(s.random.Int64N(int64(time.Second)))
				defer m.redisProxy.delay.Store(0)
			}
			s.waitRandomly()
			return nil
		}},
		{name: "Redis cut off from the leader", target: "link", inject: func(s *injection) error { return s.cutOff(s.leader()) }},
		{name: "Redis cut off from the standby", target: "link", inject: func(s *injection) error { return s.cutOff(s.standby()) }},
		{name: "Redis cut off from a worker", target: "link", inject: func(s *injection) error { return s.cutOff(s.anyWorker()) }},
		{name: "scripts delivered twice", target: "trap", inject: func(s *injection) error { return s.redeliver(10, func() {}) }},
		{name: "scripts delivered late", target: "trap", inject: func(s *injection) error { return s.redeliver(3, s.waitBriefly) }},
	}
}

func flush(s *injection) error {
	s.ledgerLost.Store(true)
	return errors.Join(s.redis.master.Do(s.ctx, "FLUSHALL").Err(), s.redis.master.Do(s.ctx, "SCRIPT", "FLUSH").Err())
}

// failOver loses the master, to a crash or to a pause after which it still takes writes.
func failOver(s *injection) error {
	pair := s.redis
	if err := errors.Join(pair.awaitReplica(s.ctx), pair.awaitCandidate(s.ctx), pair.setReplicating(s.ctx, false)); err != nil {
		return err
	}
	s.wait(300*time.Millisecond, time.Second)
	s.ledgerLost.Store(true)
	former := pair.master
	former.Signal(pick(s.random, []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}))
	s.logf("the Redis master is lost")
	err := errors.Join(pair.setFastFailover(s.ctx, true), pair.setReplicating(s.ctx, true), pair.awaitPromotion(s.ctx), pair.setFastFailover(s.ctx, false))
	s.logf("the Redis replica is promoted")
	former.Signal(syscall.SIGCONT)
	s.waitBriefly()
	return errors.Join(err, pair.restartReplica(s.ctx))
}

// cutOff refuses a member's requests, or holds them and delivers them all at the end.
func (i *injection) cutOff(m *member) error {
	i.logf("cut off %s", m.id())
	if i.coinFlip() {
		during(&m.redisProxy.stalled, i.waitRandomly)
		return nil
	}
	during(&m.redisProxy.severed, func() {
		m.redisProxy.dropConnections()
		i.waitRandomly()
	})
	return nil
}

// redeliver drops the connections of some scripts, whose senders repeat them, and then delivers the originals.
func (i *injection) redeliver(scripts int, delay func()) error {
	for range scripts {
		anyScript := i.coinFlip()
		caught, err := i.intercept(func(_ *member, c command) bool { return c.isCommit() || (anyScript && c.isScript()) }, noTrigger)
		if err != nil || i.missed {
			return err
		}
		delay()
		caught.deliver()
	}
	return nil
}
