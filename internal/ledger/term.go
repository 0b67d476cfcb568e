package ledger

import "context"

// Term is one leader's right to write. Its methods fail with ErrFenced once another term has begun.
type Term struct {
	ledger             *Ledger
	incarnation, token string
	// dataKeys holds the keys that Verify has last found.
	dataKeys []string
}

// checkTerm starts the scripts of a Term.
//
//	args:  the caller's term
//	fails: 'fenced' if that is not the current one
const checkTerm = checkIncarnation + `
if get(meta, 'term') ~= take() then return {'fenced'} end
` + writeEvenIfFull

// beginTermScript replaces the term, clears the previous leader's status, and migrates an earlier format.
//
//	args:  the term that the caller has seen, the new term, the leader's ID
//	fails: 'fenced' if the current term is neither of the two
const beginTermScript = checkIncarnation + writeEvenIfFull + formatFunctions + serverID + `
local seen, term, leader, current = take(), take(), take(), get(meta, 'term')
if current ~= seen and current ~= term then return {'fenced'} end
migrate()
redis.call('HSET', meta, 'term', term, 'leader', leader, 'pulse', decimal(clock()), 'server', serverID())
redis.call('HDEL', meta, 'damage')
if current ~= term then redis.call('HDEL', plan, 'bulletinID', 'bulletin') end
return {'ok'}
`

// BeginTerm starts a term, unless another has begun or ended since seen was read.
// The caller must confirm that it holds the Lease after that read.
func (l *Ledger) BeginTerm(ctx context.Context, seen State, leader string) (*Term, error) {
	term := &Term{ledger: l, incarnation: seen.Incarnation, token: NewToken()}
	_, err := l.run(ctx, beginTermScript, seen.Incarnation, nil, seen.Term, term.token, leader)
	return term, err
}

// Matches reports whether a state was read during the term.
func (t *Term) Matches(state State) bool {
	return state.Incarnation == t.incarnation && state.Term == t.token
}

func (t *Term) run(ctx context.Context, script string, keys []string, args ...any) error {
	_, err := t.ledger.run(ctx, checkTerm+script, t.incarnation, keys, append([]any{t.token}, args...)...)
	return err
}

// Confirm succeeds if the term has not ended.
func (t *Term) Confirm(ctx context.Context) error { return t.run(ctx, `return {'ok'}`, nil) }

// setLeaderStatusScript:
//
//	args:  a random ID, the status
const setLeaderStatusScript = `
redis.call('HSET', plan, 'bulletinID', take(), 'bulletin', take())
return {'ok'}
`

// SetLeaderStatus replaces State.LeaderStatus, until the next term begins.
func (t *Term) SetLeaderStatus(ctx context.Context, status []byte) error {
	return t.run(ctx, setLeaderStatusScript, nil, NewToken(), status)
}

// leaderHeartbeatScript has no keys or arguments of its own.
const leaderHeartbeatScript = `
redis.call('HSET', meta, 'pulse', decimal(clock()))
return {'ok'}
`

// Heartbeat resets State.LeaderHeartbeatAge.
func (t *Term) Heartbeat(ctx context.Context) error { return t.run(ctx, leaderHeartbeatScript, nil) }

// resignScript stores a term that nobody holds. An empty term would let a late BeginTerm, which saw none, succeed.
//
//	args:  a random token
const resignScript = `
redis.call('HSET', meta, 'term', take())
redis.call('HDEL', meta, 'leader', 'pulse')
return {'ok'}
`

// Resign ends the term.
func (t *Term) Resign(ctx context.Context) error { return t.run(ctx, resignScript, nil, NewToken()) }

// expireScript does nothing if the worker has sent a newer heartbeat.
//
//	args:  the worker, the least age of its heartbeat in milliseconds
const expireScript = memberFunctions + `
local worker, least = take(), tonumber(take())
local beat = tonumber(string.match(get(members, worker), '^%S+ (%d+)') or '')
if beat and clock() - beat >= least then removeMember(worker) end
return {'ok'}
`

// ExpireWorker removes a worker, unless it has sent a heartbeat since member was read.
func (t *Term) ExpireWorker(ctx context.Context, worker string, member Member) error {
	return t.run(ctx, expireScript, nil, worker, member.Age.Milliseconds())
}
