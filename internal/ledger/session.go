package ledger

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// Session is one worker's membership. Its commits form a chain: each has a higher
// number than the last, so a repeat writes nothing, a late one is refused, and a
// stored number below the acknowledged one shows a rewind.
type Session struct {
	ledger                     *Ledger
	incarnation, worker, token string

	// commitLock is held for a commit, and guards sent.
	commitLock chan struct{}
	lastSent   int64
	lastAcked  atomic.Int64
	// reportDigest is the digest of the last report. Only Heartbeat uses it.
	reportDigest object.Digest
}

// args: the worker, the session, the age in milliseconds at which a namesake gives way
const joinScript = checkIncarnation + `
local worker, session, patience = take(), take(), tonumber(take())
local holder, beat = string.match(get(members, worker), '^(%S+) (%d+)')
if holder == session then return {'ok'} end
if holder and patience > 0 and clock() - tonumber(beat) < patience then return {'taken'} end
redis.call('HSET', members, worker, session .. ' ' .. decimal(clock()) .. ' -')
redis.call('HSET', chains, worker, '0')
redis.call('HDEL', reports, worker)
announce('members')
return {'ok'}
`

// Join makes a worker a member. It displaces one with the same ID whose last
// heartbeat is at least patience old.
func (l *Ledger) Join(ctx context.Context, incarnation, worker string, takeoverAge time.Duration) (*Session, error) {
	s := &Session{ledger: l, incarnation: incarnation, worker: worker, token: NewToken(), commitLock: make(chan struct{}, 1)}
	defer l.listeners.notify(TopicMembers)
	_, err := l.run(ctx, scriptCall{script: joinScript, incarnation: incarnation, args: []any{worker, s.token, takeoverAge.Milliseconds()}})
	return s, err
}

// checkSession starts the scripts of a Session.
//
//	args: the worker, the session, the number of its last acknowledged commit
const checkSession = checkIncarnation + `
local worker, session, acknowledged = take(), take(), tonumber(take())
local holder, _, reported = string.match(get(members, worker), '^(%S+) (%d+) (%S+)')
if holder ~= session then return {'stranger'} end
local stored = tonumber(get(chains, worker)) or -1
if stored < acknowledged then return {'rewound'} end
`

func (s *Session) run(ctx context.Context, script string, keys []string, args ...any) (reply, error) {
	args = append([]any{s.worker, s.token, s.lastAcked.Load()}, args...)
	return s.ledger.run(ctx, scriptCall{script: checkSession + script, incarnation: s.incarnation, keys: keys, args: args})
}

// workerHeartbeatScript answers with the digest of the stored report. A heartbeat without
// a report does not count unless that is the caller's.
//
//	args: the report's digest, the report or nothing
const workerHeartbeatScript = `
local digest, report = take(), take()
if report == '' and digest ~= reported then return {'ok', reported} end
redis.call('HSET', members, worker, session .. ' ' .. decimal(clock()) .. ' ' .. digest)
if report ~= '' then
  redis.call('HSET', reports, worker, report)
  announce('members')
end
return {'ok', digest}
`

// Heartbeat shows that the worker lives, and stores its report if that has changed.
// Calls must not overlap.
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

const leaveScript = `
for _, key in ipairs({members, reports, chains}) do redis.call('HDEL', key, worker) end
announce('members')
return {'ok'}
`

// Leave ends the membership, so that the leader reassigns the worker's shards at once.
func (s *Session) Leave(ctx context.Context) error {
	defer s.ledger.listeners.notify(TopicMembers)
	_, err := s.run(ctx, leaveScript, nil)
	return err
}
