package testbed

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
)

// SentinelMaster is the name under which StartSentinel's master is watched.
const SentinelMaster = "ledger"

// Redis is one redis-server.
type Redis struct {
	*Process
	Port string
}

// URL reaches the server without TLS or a password.
func (r *Redis) URL() string { return "redis://" + Loopback(r.Port) }

// Do sends one command.
func (r *Redis) Do(ctx context.Context, command ...any) *redis.Cmd {
	client := redis.NewClient(&redis.Options{Addr: Loopback(r.Port)})
	defer client.Close()
	return client.Do(ctx, command...)
}

// UsedMemory is how many bytes the server has allocated.
func (r *Redis) UsedMemory(ctx context.Context) (bytes int64, err error) {
	info, err := r.Do(ctx, "INFO", "memory").Text()
	if err == nil {
		_, rest, _ := strings.Cut(info, "used_memory:")
		_, err = fmt.Sscan(rest, &bytes)
	}
	return bytes, err
}

// StartRedis starts a server that keeps nothing on disk. The lines are added to its
// configuration, with PORT standing for its port.
func (s *Sandbox) StartRedis(ctx context.Context, lines ...string) (*Redis, error) {
	port, err := s.Port()
	if err != nil {
		return nil, err
	}
	return s.StartRedisOn(ctx, port, lines...)
}

// StartRedisOn is StartRedis on a given port.
func (s *Sandbox) StartRedisOn(ctx context.Context, port string, lines ...string) (*Redis, error) {
	return s.startRedis(ctx, "redis-server", port, append([]string{`save ""`, "repl-diskless-sync-delay 0"}, lines...))
}

// StartValkey is StartRedis with Valkey.
func (s *Sandbox) StartValkey(ctx context.Context) (*Redis, error) {
	port, err := s.Port()
	if err != nil {
		return nil, err
	}
	return s.startRedis(ctx, "valkey-server", port, []string{`save ""`})
}

func (s *Sandbox) startRedis(ctx context.Context, program, port string, lines []string, args ...string) (*Redis, error) {
	dir, err := os.MkdirTemp(s.Dir, "redis")
	if err != nil {
		return nil, err
	}
	config := strings.Join(append([]string{"bind 127.0.0.1", "port PORT"}, lines...), "\n")
	path, err := s.Write("redis-"+port+".conf", fmt.Appendf(nil, "dir %q\n%s\n", dir, strings.ReplaceAll(config, "PORT", port)))
	if err != nil {
		return nil, err
	}
	process, err := s.startServer(ctx, program, nil, portAccepts(port), append([]string{path}, args...)...)
	return &Redis{Process: process, Port: port}, err
}

func portAccepts(port string) func() error {
	return func() error {
		connection, err := net.Dial("tcp", Loopback(port))
		if err != nil {
			return err
		}
		return connection.Close()
	}
}

// StartSentinel starts a Sentinel that watches a master, with a quorum of one. The lines are added to its configuration.
func (s *Sandbox) StartSentinel(ctx context.Context, master *Redis, lines ...string) (*Redis, error) {
	port, err := s.Port()
	if err != nil {
		return nil, err
	}
	return s.startRedis(ctx, "redis-server", port, append([]string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 1", SentinelMaster, master.Port),
		fmt.Sprintf("sentinel down-after-milliseconds %s 1000", SentinelMaster),
		fmt.Sprintf("sentinel failover-timeout %s 3000", SentinelMaster),
	}, lines...), "--sentinel")
}

// StartRedisCluster starts three masters that share the slots.
func (s *Sandbox) StartRedisCluster(ctx context.Context) ([]*Redis, error) {
	const nodeCount, slots = 3, 16384
	busPorts, err := s.Ports(nodeCount)
	if err != nil {
		return nil, err
	}
	nodes := make([]*Redis, nodeCount)
	for i := range nodes {
		nodes[i], err = s.StartRedis(ctx, "cluster-enabled yes", "cluster-announce-ip 127.0.0.1", "cluster-port "+busPorts[i])
		if err != nil {
			return nil, err
		}
		err = errors.Join(
			nodes[i].Do(ctx, "CLUSTER", "ADDSLOTSRANGE", i*slots/nodeCount, (i+1)*slots/nodeCount-1).Err(),
			nodes[i].Do(ctx, "CLUSTER", "MEET", "127.0.0.1", nodes[0].Port, busPorts[0]).Err())
		if err != nil {
			return nil, err
		}
	}
	return nodes, Until(ctx, func() error {
		for _, node := range nodes {
			if info := node.Do(ctx, "CLUSTER", "INFO").String(); !strings.Contains(info, "cluster_state:ok") {
				return fmt.Errorf("the Redis Cluster has not formed: %s", info)
			}
		}
		return nil
	})
}
