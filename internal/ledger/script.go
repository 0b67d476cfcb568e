package ledger

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// prelude starts every script.
//
//	KEYS[1..8]  keys.common; a script's own keys start at KEYS[9]
//	ARGV[1]     the incarnation that the caller knows
//	ARGV[2]     the notification channel; a script reads its own arguments, in order, with take()
//
// A script returns a list of strings: 'ok' and its values, or a code that Ledger.run turns into an error. The comment on
// each script lists its own keys, arguments, values ("ok") and codes ("fails"). Those of the check that it runs
// first come in addition: Term.run adds checkTerm, Session.run adds checkSession, and Session.runClaimed adds checkClaim to that.
const prelude = `
local meta, plan, fences, members, reports, lastCommits, counts, feeds = unpack(KEYS, 1, 8)
local taken = 2
local function take() taken = taken + 1; return ARGV[taken] end
local function get(key, field) return redis.call('HGET', key, field) or '' end
local function decimal(n) return string.format('%d', n) end
local function announce(topic) redis.pcall('PUBLISH', ARGV[2], topic) end
local function clock()
  local time = redis.call('TIME')
  return tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
end
`

// checkIncarnation starts every script whose result depends on stored data that may have been lost.
//
//	fails: 'incarnation' if the caller's is not the current one
const checkIncarnation = `
if get(meta, 'incarnation') ~= ARGV[1] or ARGV[1] == '' then return {'incarnation'} end
`

func (l *Ledger) script(text string) *redis.Script {
	known, found := l.scripts.Load(text)
	if !found {
		known, _ = l.scripts.LoadOrStore(text, redis.NewScript(prelude+text))
	}
	return known.(*redis.Script)
}

// eval returns a script's whole answer.
func (l *Ledger) eval(ctx context.Context, script, incarnation string, keys []string, args ...any) (reply, error) {
	client, err := l.client(ctx)
	if err != nil {
		return nil, err
	}
	l.paused.RLock()
	defer l.paused.RUnlock()
	args = append([]any{incarnation, l.keys.channel()}, args...)
	answer, err := l.script(script).Run(ctx, client, append(l.keys.common(), keys...), args...).StringSlice()
	if err != nil {
		return nil, wrapRedisError(err)
	}
	return answer, nil
}

// run returns a script's values, or the error for its code.
func (l *Ledger) run(ctx context.Context, script, incarnation string, keys []string, args ...any) (reply, error) {
	if script != readScript && script != replaceIncarnationScript {
		if err := l.checkGuard(ctx); err != nil {
			return nil, err
		}
	}
	answer, err := l.eval(ctx, script, incarnation, keys, args...)
	if err != nil && isDamage(err) && script != probeScript {
		return nil, l.rebuild(ctx, incarnation, "a key or a counter has the wrong type", keys)
	} else if err != nil {
		return nil, err
	}
	switch rest := answer; rest.text() {
	case "ok":
		return rest, nil
	case "fenced":
		return nil, ErrFenced
	case "incarnation":
		return nil, ErrNewIncarnation
	case "not-member":
		return nil, ErrNotMember
	case "taken":
		return nil, ErrIDInUse
	case "trimmed":
		return nil, ErrLogTrimmed
	case "lost-write":
		return nil, l.replaceIncarnation(ctx, incarnation)
	case "damaged":
		return nil, l.rebuild(ctx, incarnation, rest.text(), keys)
	case "no-room":
		return nil, ErrNoRoom
	case "not-migrated":
		return nil, ErrNotMigrated
	case "format":
		return nil, laterFormatError(rest.text())
	}
	return nil, fmt.Errorf("unexpected answer from Redis: %q", answer)
}

func wrapRedisError(err error) error {
	switch {
	case redis.IsAuthError(err):
		return fmt.Errorf("the Redis user or password is wrong or missing: %w", err)
	case redis.IsPermissionError(err), strings.Contains(err.Error(), "ACL failure"):
		return fmt.Errorf("the Redis user lacks a permission (see the ACL in docs/ledger.md): %w", err)
	case redis.IsOOMError(err):
		return fmt.Errorf("the Redis server is out of memory; raise its maxmemory: %w", err)
	}
	return fmt.Errorf("cannot use Redis: %w", err)
}
