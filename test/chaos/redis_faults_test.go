package chaos

import (
	"errors"
	"syscall"
	"time"
)

func redisFaults() []fault {
	return []fault{
		{name: "Redis flushed", target: "Redis", inject: flush},
		// Stalled lists keep the ledger half filled for a while, as a large cluster would.
		{name: "Redis flushed, and lists slow", target: "Redis", inject: func(in *injection) (err error) {
			during(&in.apiProxy.stallingLists, func() {
				err = flush(in)
				in.waitRandomly()
			})
			return err
		}},
		{name: "Redis restarted empty", target: "Redis", inject: func(in *injection) error {
			in.ledgerLost.Store(true)
			in.redis.master.Kill()
			in.waitBriefly()
			return in.redis.restartMaster(in.ctx, nil)
		}},
		{name: "Redis restarted from a recent snapshot", target: "Redis", inject: func(in *injection) error {
			if err := in.redis.takeSnapshot(in.ctx); err != nil {
				return err
			}
			in.waitBriefly()
			in.ledgerLost.Store(true)
			return in.redis.restartMaster(in.ctx, in.redis.snapshots[len(in.redis.snapshots)-1])
		}},
		{name: "Redis restarted from an old snapshot", target: "Redis", inject: func(in *injection) error {
			in.ledgerLost.Store(true)
			return in.redis.restartMaster(in.ctx, pick(in.random, in.redis.snapshots))
		}},
		{name: "Redis failed over with writes lost", target: "Redis", inject: failOver},
		{name: "Redis out of memory", target: "Redis", inject: func(in *injection) error {
			err := in.redis.master.Do(in.ctx, "CONFIG", "SET", "maxmemory", "1").Err()
			in.waitRandomly()
			return errors.Join(err, in.redis.master.Do(in.ctx, "CONFIG", "SET", "maxmemory", "0").Err())
		}},
		{name: "Redis slow", target: "delay", inject: func(in *injection) error {
			for _, m := range in.members() {
				m.redisProxy.delay.Store(in.random.Int64N(int64(time.Second)))
				defer m.redisProxy.delay.Store(0)
			}
			in.waitRandomly()
			return nil
		}},
		{name: "Redis cut off from the leader", target: "Redis proxy", inject: func(in *injection) error { return in.cutOff(in.leader()) }},
		{name: "Redis cut off from the standby", target: "Redis proxy", inject: func(in *injection) error {
			return in.cutOff(in.standby())
		}},
		{name: "Redis cut off from a worker", target: "Redis proxy", inject: func(in *injection) error {
			return in.cutOff(in.anyWorker())
		}},
		{name: "scripts delivered twice", target: "interceptor", inject: func(in *injection) error { return in.redeliver(10, func() {}) }},
		{name: "scripts delivered late", target: "interceptor", inject: func(in *injection) error {
			return in.redeliver(3, in.waitBriefly)
		}},
	}
}

func flush(in *injection) error {
	in.ledgerLost.Store(true)
	return errors.Join(in.redis.master.Do(in.ctx, "FLUSHALL").Err(), in.redis.master.Do(in.ctx, "SCRIPT", "FLUSH").Err())
}

// failOver stops replication, and then kills or pauses the master. A paused master accepts writes again after the failover.
func failOver(in *injection) error {
	pair := in.redis
	if err := errors.Join(pair.awaitReplica(in.ctx), pair.awaitCandidate(in.ctx), pair.setReplicating(in.ctx, false)); err != nil {
		return err
	}
	in.wait(300*time.Millisecond, time.Second)
	in.ledgerLost.Store(true)
	former := pair.master
	former.Signal(pick(in.random, []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}))
	in.logf("the Redis master is lost")
	err := errors.Join(pair.setFastFailover(in.ctx, true), pair.setReplicating(in.ctx, true),
		pair.awaitPromotion(in.ctx), pair.setFastFailover(in.ctx, false))
	in.logf("the Redis replica is promoted")
	former.Signal(syscall.SIGCONT)
	in.waitBriefly()
	return errors.Join(err, pair.restartReplica(in.ctx))
}

// cutOff refuses a member's requests, or holds them and delivers them all at the end.
func (in *injection) cutOff(m *member) error {
	in.logf("cut off %s", m.id())
	if in.coinFlip() {
		during(&m.redisProxy.stalled, in.waitRandomly)
		return nil
	}
	during(&m.redisProxy.severed, func() {
		m.redisProxy.dropConnections()
		in.waitRandomly()
	})
	return nil
}

// redeliver intercepts some scripts, which makes their senders retry them, and then delivers the originals too.
func (in *injection) redeliver(scripts int, delay func()) error {
	for range scripts {
		anyScript := in.coinFlip()
		caught, err := in.intercept(func(_ *member, c command) bool { return c.isCommit() || (anyScript && c.isScript()) }, noTrigger)
		if err != nil || in.missed {
			return err
		}
		delay()
		caught.deliver()
	}
	return nil
}
