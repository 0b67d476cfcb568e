package ledger

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
)

// ServerInfo describes the Redis server that holds a pool. A field that the server does not report is zero.
type ServerInfo struct {
	// Product is Redis or Valkey.
	Product, Version string
	Memory
}

// Memory is a server's use of memory, and its limit.
type Memory struct {
	MemoryPolicy string
	// MaxBytes is zero for no limit.
	UsedBytes, MaxBytes int64
}

// Evicts reports whether Redis may evict the ledger's keys.
func (m Memory) Evicts() bool { return m.MaxBytes > 0 && strings.HasPrefix(m.MemoryPolicy, "allkeys-") }

func parseMemory(section map[string]string) Memory {
	return Memory{
		MemoryPolicy: section["maxmemory_policy"], UsedBytes: number(section["used_memory"]), MaxBytes: number(section["maxmemory"]),
	}
}

// probeScript tries each family of commands on a scratch key, and leaves nothing behind.
//
//	keys:  the scratch key
//	fails: 'format' and the stored format
const probeScript = formatFunctions + `
local scratch, stored = KEYS[9], get(meta, 'format')
if stored ~= '' and not readable(stored) then return {'format', stored} end
redis.call('DEL', scratch)
redis.call('UNLINK', scratch)
redis.call('HSET', scratch, 'at', decimal(clock()))
redis.call('HDEL', scratch, 'at')
redis.call('ZADD', scratch, 0, 'member')
redis.call('ZREM', scratch, 'member')
return {'ok'}
`

// Probe returns why the pool could not work in this Redis, if it could not. It changes nothing.
func (l *Ledger) Probe(ctx context.Context) error {
	_, err := l.run(ctx, probeScript, "", l.keys.single("trial"))
	return err
}

// info sends INFO to the server that holds the pool's keys.
func (l *Ledger) info(ctx context.Context, sections ...string) (map[string]map[string]string, error) {
	client, err := l.client(ctx)
	if err != nil {
		return nil, err
	}
	if nodes, isCluster := client.(*redis.ClusterClient); isCluster {
		if client, err = nodes.MasterForKey(ctx, l.keys.channel()); err != nil {
			return nil, wrapRedisError(err)
		}
	}
	info, err := client.InfoMap(ctx, sections...).Result()
	if err != nil {
		return nil, wrapRedisError(err)
	}
	return info, nil
}

// ServerInfo asks the server about itself.
func (l *Ledger) ServerInfo(ctx context.Context) (ServerInfo, error) {
	info, err := l.info(ctx)
	if err != nil {
		return ServerInfo{}, err
	}
	server := ServerInfo{Product: "Redis", Version: info["Server"]["redis_version"], Memory: parseMemory(info["Memory"])}
	if version := info["Server"]["valkey_version"]; version != "" {
		server.Product, server.Version = "Valkey", version
	}
	return server, nil
}

// Memory asks the server about its memory. The answer is zero on any error.
func (l *Ledger) Memory(ctx context.Context) Memory {
	info, _ := l.info(ctx, "memory")
	return parseMemory(info["Memory"])
}
