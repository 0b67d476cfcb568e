package ledger

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// resetIncarnation starts the incarnation named by the variable fresh. It keeps findings and feeds, which workers
// then compare with the cluster, and the plan, from which the leader keeps the division of work.
const resetIncarnation = `
redis.call('DEL', fences, members, reports, lastCommits)
redis.call('HDEL', meta, 'term', 'leader', 'pulse', 'fencesSum')
redis.call('HSET', meta, 'incarnation', fresh)
announce('plan')
`

// replaceIncarnationScript starts a new incarnation, unless someone else already has.
//
//	args:  the new incarnation
const replaceIncarnationScript = checkIncarnation + `local fresh = take()` + resetIncarnation + `return {'ok'}`

// replaceIncarnation returns ErrNewIncarnation once there is one, whoever made it.
func (l *Ledger) replaceIncarnation(ctx context.Context, lost string) error {
	if _, err := l.run(ctx, replaceIncarnationScript, lost, nil, NewToken()); err != nil {
		return err
	}
	return ErrNewIncarnation
}

// serverID returns the run_id of the Redis server, which changes with each restart. It is empty if INFO is not allowed.
const serverID = `
local function serverID()
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
`

// checkServerScript starts a new incarnation if another run of Redis wrote the current one.
//
//	args:  the new incarnation
const checkServerScript = formatFunctions + serverID + `
local fresh = take()
local writer, server = get(meta, 'server'), serverID()
if not readable(get(meta, 'format')) or server == '' or writer == server then return {'ok'} end
if writer ~= '' then ` + resetIncarnation + ` end
redis.call('HSET', meta, 'server', server)
return {'ok'}
`

// checkServer runs on each new connection. A restored snapshot or a promoted replica may be of any age,
// and a process that has just started has no earlier state to compare it with.
func (k keys) checkServer(ctx context.Context, connection *redis.Conn) error {
	err := connection.Eval(ctx, prelude+checkServerScript, k.common(), "", k.channel(), NewToken()).Err()
	// A Sentinel, or a node of a Cluster that does not hold the pool, refuses the script.
	if _, refused := errors.AsType[redis.Error](err); refused && !redis.IsLoadingError(err) {
		return nil
	}
	return err
}
