package ledger

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// serverID names this run of the Redis server. It is empty where Redis will not say.
const serverID = `
local function serverID()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
`

// args: format, a new incarnation
const checkServerScript = serverID + `
local format, fresh = take(), take()
local writer, server = get(meta, 'server'), serverID()
if get(meta, 'format') ~= format or server == '' or writer == server then return {'ok'} end
if writer ~= '' then ` + resetIncarnation + ` end
redis.call('HSET', meta, 'server', server)
return {'ok'}
`

// checkServer runs on each new connection, and replaces an incarnation that another run of Redis
// has written. A snapshot or a replica may be of any age, and a process that has just
// started has nothing to compare it with.
func (k keys) checkServer(ctx context.Context, connection *redis.Conn) error {
	err := connection.Eval(ctx, prelude+checkServerScript, k.common(), "", k.channel(), Format, NewToken()).Err()
	// A Sentinel, or a node of a Cluster that does not hold the pool, refuses the script.
	if _, refused := errors.AsType[redis.Error](err); refused && !redis.IsLoadingError(err) {
		return nil
	}
	return err
}
