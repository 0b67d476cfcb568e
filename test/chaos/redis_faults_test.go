package chaos

import (
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/util/loop"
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
		{name: "Redis out of memory", target: "Redis", inject: func(in *injection) error { return in.whileFull(noTrigger) }},
		{name: "Redis flushed while out of memory", target: "Redis", inject: func(in *injection) error {
			return in.whileFull(func() error { return flush(in) })
		}},
		{name: "Redis evicts keys", target: "Redis", slow: true, inject: evictKeys},
		{name: "Redis loses a key", target: "Redis", inject: func(in *injection) error { return in.damageKey("DEL") }},
		{name: "Redis has a key overwritten", target: "Redis", inject: func(in *injection) error { return in.damageKey("SET", "text") }},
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

// whileFull makes Redis refuse every write that needs memory, for a while.
func (in *injection) whileFull(first func() error) error {
	err := errors.Join(in.redis.master.Do(in.ctx, "CONFIG", "SET", "maxmemory", "1").Err(), first())
	in.waitRandomly()
	return errors.Join(err, in.redis.master.Do(in.ctx, "CONFIG", "SET", "maxmemory", "0").Err())
}

// evictKeys has Redis evict some keys, and then sets noeviction, as the pool asks.
func evictKeys(in *injection) error {
	in.ledgerLost.Store(true)
	master := in.redis.master
	used, err := master.UsedMemory(in.ctx)
	if err != nil {
		return err
	}
	policy, limit := pick(in.random, []string{"allkeys-lru", "allkeys-random"}), used-in.random.Int64N(used/4)
	err = master.Do(in.ctx, "CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", limit).Err()
	in.wait(50*time.Millisecond, 500*time.Millisecond)
	err = errors.Join(err, master.Do(in.ctx, "CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "0").Err())
	in.outlastVerification()
	return err
}

// damageKey sends a command on one of the ledger's keys.
func (in *injection) damageKey(command string, args ...any) error {
	keys, err := in.redis.master.Do(in.ctx, "KEYS", "*").StringSlice()
	if in.missed = len(keys) == 0; err != nil || in.missed {
		return err
	}
	slices.Sort(keys)
	key := pick(in.random, keys)
	in.logf("%s %s", command, key)
	in.ledgerLost.Store(true)
	err = in.redis.master.Do(in.ctx, append([]any{command, key}, args...)...).Err()
	in.outlastVerification()
	return err
}

// outlastVerification gives the leader time to find damage that no reader meets, so that the rebuild falls in this round.
func (in *injection) outlastVerification() { loop.Sleep(in.ctx, 3*time.Second) }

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
