package ledger

import (
	"cmp"
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// ServerInfo is what the Redis that holds a pool says of itself. What it will not say is zero.
type ServerInfo struct {
	// Product is Redis or Valkey.
	Product, Version string
	MemoryPolicy     string
	// MaxBytes is zero for no limit.
	UsedBytes, MaxBytes int64
}

// probeScript uses each family of commands on a key of its own, and leaves nothing behind.
//
//	keys: the scratch key
//	args: format
const probeScript = `
local scratch, stored = KEYS[9], get(meta, 'format')
if stored ~= '' and stored ~= take() then return {'format', stored} end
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
	_, err := l.run(ctx, scriptCall{script: probeScript, keys: l.keys.named("", "trial"), args: []any{Format}})
	return err
}

// ServerInfo asks the server about itself.
func (l *Ledger) ServerInfo(ctx context.Context) (ServerInfo, error) {
	client, err := l.client(ctx)
	if err != nil {
		return ServerInfo{}, err
	}
	if nodes, isCluster := client.(*redis.ClusterClient); isCluster {
		if client, err = nodes.MasterForKey(ctx, l.keys.channel()); err != nil {
			return ServerInfo{}, wrapRedisError(err)
		}
	}
	info, err := client.InfoMap(ctx).Result()
	if err != nil {
		return ServerInfo{}, wrapRedisError(err)
	}
	about, memory := info["Server"], info["Memory"]
	server := ServerInfo{Product: "Redis", Version: cmp.Or(about["valkey_version"], about["redis_version"]), MemoryPolicy: memory["maxmemory_policy"]}
	if about["valkey_version"] != "" {
		server.Product = "Valkey"
	}
	server.UsedBytes, _ = strconv.ParseInt(memory["used_memory"], 10, 64)
	server.MaxBytes, _ = strconv.ParseInt(memory["maxmemory"], 10, 64)
	return server, nil
}
