package ledger

import (
	"cmp"
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// Server is what the Redis that holds a pool says of itself. What it will not say is zero.
type Server struct {
	// Product is Redis or Valkey.
	Product, Version string
	MemoryPolicy     string
	// MaxBytes is zero for no limit.
	UsedBytes, MaxBytes int64
}

// trialScript uses each family of commands on a key of its own, and leaves nothing behind.
//
//	keys: the scratch key
//	args: format
const trialScript = `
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

// Try returns why the pool could not work in this Redis, if it could not. It changes nothing.
func (l *Ledger) Try(ctx context.Context) error {
	_, err := l.run(ctx, call{script: trialScript, keys: l.keys.named("", "trial"), args: []any{Format}})
	return err
}

// Describe asks the server about itself.
func (l *Ledger) Describe(ctx context.Context) (Server, error) {
	client, err := l.client(ctx)
	if err != nil {
		return Server{}, err
	}
	if nodes, isCluster := client.(*redis.ClusterClient); isCluster {
		if client, err = nodes.MasterForKey(ctx, l.keys.news()); err != nil {
			return Server{}, explain(err)
		}
	}
	info, err := client.InfoMap(ctx).Result()
	if err != nil {
		return Server{}, explain(err)
	}
	about, memory := info["Server"], info["Memory"]
	server := Server{Product: "Redis", Version: cmp.Or(about["valkey_version"], about["redis_version"]), MemoryPolicy: memory["maxmemory_policy"]}
	if about["valkey_version"] != "" {
		server.Product = "Valkey"
	}
	server.UsedBytes, _ = strconv.ParseInt(memory["used_memory"], 10, 64)
	server.MaxBytes, _ = strconv.ParseInt(memory["maxmemory"], 10, 64)
	return server, nil
}
