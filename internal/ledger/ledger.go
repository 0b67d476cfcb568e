package ledger

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Conditions that a retry cannot mend.
var (
	// ErrFenced means that the term, shard, layout or feed is no longer the caller's.
	ErrFenced = errors.New("fenced: the ledger has moved on")
	// ErrNewIncarnation means that Redis was emptied or rewound.
	ErrNewIncarnation = errors.New("the ledger has a new incarnation")
	// ErrNotMember means that the worker has expired, or another has taken its ID.
	ErrNotMember = errors.New("this worker is no longer a member")
	// ErrIDInUse means that a living worker has the ID.
	ErrIDInUse = errors.New("another worker uses this --id")
	// ErrLogTrimmed means that a follower is too far behind to catch up.
	ErrLogTrimmed = errors.New("the log no longer reaches back to this position")
)

// IsTerminal reports whether repeating the call that failed would be of no use.
func IsTerminal(err error) bool {
	return errors.Is(err, ErrFenced) || errors.Is(err, ErrNewIncarnation) || errors.Is(err, ErrNotMember)
}

// Ledger is one pool's keys in one Redis. It is safe for concurrent use.
type Ledger struct {
	keys keys
	*connection
	listeners listeners
	// scripts holds a *redis.Script for each text, so that none is hashed twice.
	scripts sync.Map
	// guard is nil unless the Ledger is restricted.
	guard    func(context.Context, Plan) error
	lastPlan atomic.Pointer[Plan]
}

// NewToken returns a random name. Unlike a counter, it cannot recur after a rewind.
func NewToken() string { return rand.Text()[:16] }

// prelude starts every script. A script answers with a list of strings, of which
// the first is "ok" or names a condition.
//
//	KEYS[1..8]  keys.common; a script's own follow
//	ARGV[1]     the incarnation that the caller knows
//	ARGV[2]     the news channel; a script's own are read with take
const prelude = `
local meta, plan, fences, members, reports, chains, counts, feeds = unpack(KEYS, 1, 8)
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

// checkIncarnation follows the prelude in every script but the one that reads.
const checkIncarnation = `
if get(meta, 'incarnation') ~= ARGV[1] or ARGV[1] == '' then return {'incarnation'} end
`

// scriptCall is one run of a script.
type scriptCall struct {
	script      string
	incarnation string
	keys        []string
	args        []any
}

func (l *Ledger) script(text string) *redis.Script {
	known, found := l.scripts.Load(text)
	if !found {
		known, _ = l.scripts.LoadOrStore(text, redis.NewScript(prelude+text))
	}
	return known.(*redis.Script)
}

func (l *Ledger) run(ctx context.Context, c scriptCall) (reply, error) {
	if c.script != readScript && c.script != replaceIncarnationScript {
		if err := l.checkGuard(ctx); err != nil {
			return nil, err
		}
	}
	client, err := l.client(ctx)
	if err != nil {
		return nil, err
	}
	args := append([]any{c.incarnation, l.keys.channel()}, c.args...)
	answer, err := l.script(c.script).Run(ctx, client, append(l.keys.common(), c.keys...), args...).StringSlice()
	if err != nil {
		return nil, wrapRedisError(err)
	}
	switch rest := reply(answer); rest.text() {
	case "ok":
		return rest, nil
	case "fenced":
		return nil, ErrFenced
	case "incarnation":
		return nil, ErrNewIncarnation
	case "stranger":
		return nil, ErrNotMember
	case "taken":
		return nil, ErrIDInUse
	case "trimmed":
		return nil, ErrLogTrimmed
	case "rewound":
		return nil, l.replaceIncarnation(ctx, c.incarnation)
	case "format":
		return nil, fmt.Errorf("the ledger has format %s, and this release reads format %s: upgrade, or use another --pool", rest.text(), Format)
	}
	return nil, fmt.Errorf("unexpected answer from Redis: %q", answer)
}

// resetIncarnation begins the one called fresh. It keeps findings and feeds, which workers then
// compare with the cluster, and the plan, which the leader takes as a hint.
const resetIncarnation = `
redis.call('DEL', fences, members, reports, chains)
redis.call('HDEL', meta, 'term', 'leader', 'pulse')
redis.call('HSET', meta, 'incarnation', fresh)
announce('plan')
`

// args: the new incarnation
const replaceIncarnationScript = checkIncarnation + `local fresh = take()` + resetIncarnation + `return {'ok'}`

// replaceIncarnation returns ErrNewIncarnation once there is one, whoever made it.
func (l *Ledger) replaceIncarnation(ctx context.Context, lost string) error {
	if _, err := l.run(ctx, scriptCall{script: replaceIncarnationScript, incarnation: lost, args: []any{NewToken()}}); err != nil {
		return err
	}
	return ErrNewIncarnation
}

// EvictionPolicy returns Redis's maxmemory-policy if it may evict the ledger's
// keys, and is otherwise empty, as it is when Redis will not say.
func (l *Ledger) EvictionPolicy(ctx context.Context) string {
	client, err := l.client(ctx)
	if err != nil {
		return ""
	}
	if nodes, isCluster := client.(*redis.ClusterClient); isCluster {
		if client, err = nodes.MasterForKey(ctx, l.keys.channel()); err != nil {
			return ""
		}
	}
	memory := client.InfoMap(ctx, "memory").Val()["Memory"]
	if policy := memory["maxmemory_policy"]; strings.HasPrefix(policy, "allkeys-") && memory["maxmemory"] != "0" {
		return policy
	}
	return ""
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
