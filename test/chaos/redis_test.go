package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/shardkeeper/shardkeeper/test/testbed"
)

// redisPair is a master, its replica and a Sentinel. One fault at a time may use it.
type redisPair struct {
	sandbox                   *testbed.Sandbox
	master, replica, sentinel *testbed.Redis
	// snapshots holds the content of RDB files, the oldest first.
	snapshots [][]byte
}

func startRedisPair(ctx context.Context, sandbox *testbed.Sandbox) (p *redisPair, err error) {
	p = &redisPair{sandbox: sandbox}
	if p.master, err = sandbox.StartRedis(ctx); err != nil {
		return nil, err
	}
	if p.replica, err = sandbox.StartRedis(ctx, "replicaof 127.0.0.1 "+p.master.Port); err != nil {
		return nil, err
	}
	if err := p.awaitReplica(ctx); err != nil {
		return nil, err
	}
	if p.sentinel, err = sandbox.StartSentinel(ctx, p.master); err != nil {
		return nil, err
	}
	return p, p.setFastFailover(ctx, false)
}

// setFastFailover is on only during an injected failover, so that a busy machine causes no unplanned one.
func (p *redisPair) setFastFailover(ctx context.Context, fast bool) error {
	milliseconds := 600_000
	if fast {
		milliseconds = 1000
	}
	return p.sentinel.Do(ctx, "SENTINEL", "SET", testbed.SentinelMaster, "down-after-milliseconds", milliseconds).Err()
}

func (p *redisPair) awaitReplica(ctx context.Context) error {
	return testbed.Until(ctx, func() error {
		if info := p.replica.Do(ctx, "INFO", "replication").String(); !strings.Contains(info, "master_link_status:up") {
			return fmt.Errorf("the Redis replica does not follow: %s", info)
		}
		return nil
	})
}

// awaitCandidate waits until the Sentinel knows that the replica is fit to be promoted.
func (p *redisPair) awaitCandidate(ctx context.Context) error {
	return testbed.Until(ctx, func() error {
		known := p.sentinel.Do(ctx, "SENTINEL", "REPLICAS", testbed.SentinelMaster).String()
		if !strings.Contains(known, "master-link-status:ok") || strings.Contains(known, "disconnected") {
			return fmt.Errorf("the Sentinel has no replica to promote: %s", known)
		}
		return nil
	})
}

// setReplicating stops replication by giving the replica a wrong password, or resumes it.
func (p *redisPair) setReplicating(ctx context.Context, replicating bool) error {
	if replicating {
		return p.replica.Do(ctx, "CONFIG", "SET", "masteruser", "", "masterauth", "").Err()
	}
	return errors.Join(
		p.replica.Do(ctx, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong").Err(),
		p.replica.Do(ctx, "CLIENT", "KILL", "TYPE", "master").Err())
}

func (p *redisPair) awaitPromotion(ctx context.Context) error {
	err := testbed.Until(ctx, func() error {
		address, err := p.sentinel.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", testbed.SentinelMaster).StringSlice()
		if err == nil && address[1] != p.replica.Port {
			err = fmt.Errorf("the Sentinel has not failed over:\n%s", p.sentinel.Tail())
		}
		return err
	})
	p.master, p.replica = p.replica, p.master
	return err
}

// restartReplica restarts the former master as a replica.
func (p *redisPair) restartReplica(ctx context.Context) (err error) {
	p.replica.Kill()
	p.replica, err = p.sandbox.StartRedisOn(ctx, p.replica.Port, "replicaof 127.0.0.1 "+p.master.Port)
	return err
}

func (p *redisPair) takeSnapshot(ctx context.Context) error {
	if err := p.master.Do(ctx, "SAVE").Err(); err != nil {
		return err
	}
	settings, err := p.master.Do(ctx, "CONFIG", "GET", "dir").Result()
	if err != nil {
		return err
	}
	snapshot, err := os.ReadFile(filepath.Join(fmt.Sprint(settings.(map[any]any)["dir"]), "dump.rdb"))
	p.snapshots = append(p.snapshots, snapshot)
	return err
}

// restartMaster kills the master, and starts it from a snapshot, or empty if that is nil.
func (p *redisPair) restartMaster(ctx context.Context, snapshot []byte) error {
	dir, err := os.MkdirTemp(p.sandbox.Dir, "restored")
	if err == nil && snapshot != nil {
		err = os.WriteFile(filepath.Join(dir, "dump.rdb"), snapshot, 0o600)
	}
	if err != nil {
		return err
	}
	p.master.Kill()
	p.master, err = p.sandbox.StartRedisOn(ctx, p.master.Port, fmt.Sprintf("dir %q", dir))
	return err
}
