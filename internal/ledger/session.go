package ledger

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Session is one worker's membership. Its commits are numbered in order, so a repeated commit writes nothing,
// a late one is refused, and a stored number below the last acknowledged one shows that Redis has lost a write.
type Session struct {
	ledger                     *Ledger
	incarnation, worker, token string

	// commitLock is held during a commit, and guards lastSent. It is a channel so that waiting can be cancelled.
	commitLock chan struct{}
	lastSent   int64
	lastAcked  atomic.Int64
	// reportDigest is that of the last report. Only Heartbeat uses it.
	reportDigest object.Digest
}

// memberFunctions is for the scripts that end a membership.
const memberFunctions = `
local function removeMember(worker)
  for _, key in ipairs({members, reports, lastCommits}) do redis.call('HDEL', key, worker) end
end
`

// joinScript does nothing if the session has joined already.
//
//	args:  the worker, the session, takeoverAge in milliseconds
//	fails: 'taken' if another session with the ID has a younger heartbeat
const joinScript = checkMigrated + writeEvenIfFull + `
local worker, session, takeoverAge = take(), take(), tonumber(take())
local holder, beat = string.match(get(members, worker), '^(%S+) (%d+)')
if holder == session then return {'ok'} end
if holder and takeoverAge > 0 and clock() - tonumber(beat) < takeoverAge then return {'taken'} end
redis.call('HSET', members, worker, session .. ' ' .. decimal(clock()) .. ' -')
redis.call('HSET', lastCommits, worker, '0')
redis.call('HDEL', reports, worker)
announce('members')
return {'ok'}
`

// Join makes a worker a member. It replaces a member with the same ID whose last heartbeat is at least takeoverAge old.
func (l *Ledger) Join(ctx context.Context, incarnation, worker string, takeoverAge time.Duration) (*Session, error) {
	token := sessionPrefix + NewToken()
	s := &Session{ledger: l, incarnation: incarnation, worker: worker, token: token, commitLock: make(chan struct{}, 1)}
	defer l.listeners.notify(TopicMembers)
	_, err := l.run(ctx, joinScript, incarnation, nil, worker, s.token, takeoverAge.Milliseconds())
	return s, err
}

// checkSession starts the scripts of a Session. They can use worker, session, reported (the stored
// report's digest), stored (the number of the last stored commit) and storedAnswer (what a repeat of that commit must answer).
//
//	args:  the worker, the session, the number of its last acknowledged commit
//	fails: 'not-member' if the session is no longer a member; 'lost-write' if Redis has lost an acknowledged commit
const checkSession = checkIncarnation + `
local worker, session, acknowledged = take(), take(), tonumber(take())
local holder, _, reported = string.match(get(members, worker), '^(%S+) (%d+) (%S+)')
if holder ~= session then return {'not-member'} end
local stored, storedAnswer = string.match(get(lastCommits, worker), '^(%d+) ?(.*)')
stored = tonumber(stored or -1)
if stored < acknowledged then return {'lost-write'} end
`

func (s *Session) run(ctx context.Context, script string, keys []string, args ...any) (reply, error) {
	args = append([]any{s.worker, s.token, s.lastAcked.Load()}, args...)
	return s.ledger.run(ctx, checkSession+script, s.incarnation, keys, args...)
}

// workerHeartbeatScript ignores a heartbeat without a report, unless the stored report has the given digest.
//
//	args:  the report's digest, the report or ''
//	ok:    the digest of the stored report
const workerHeartbeatScript = writeEvenIfFull + `
local digest, report = take(), take()
if report == '' and digest ~= reported then return {'ok', reported} end
redis.call('HSET', members, worker, session .. ' ' .. decimal(clock()) .. ' ' .. digest)
if report ~= '' then
  redis.call('HSET', reports, worker, report)
  announce('members')
end
return {'ok', digest}
`

// Heartbeat resets the worker's Member.Age, and stores its report if that has changed. Calls must not overlap.
func (s *Session) Heartbeat(ctx context.Context, report []byte) error {
	digest := object.Sum(report)
	if digest == s.reportDigest {
		if answer, err := s.run(ctx, workerHeartbeatScript, nil, string(digest), ""); err != nil || answer.text() == string(digest) {
			return err
		}
	}
	s.reportDigest = digest
	defer s.ledger.listeners.notify(TopicMembers)
	_, err := s.run(ctx, workerHeartbeatScript, nil, string(digest), report)
	return err
}

// leaveScript has no keys or arguments of its own.
const leaveScript = memberFunctions + `
removeMember(worker)
announce('members')
return {'ok'}
`

// Leave ends the membership, so that the leader reassigns the worker's shards at once.
func (s *Session) Leave(ctx context.Context) error {
	defer s.ledger.listeners.notify(TopicMembers)
	_, err := s.run(ctx, leaveScript, nil)
	return err
}
