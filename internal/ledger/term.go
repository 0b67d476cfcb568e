package ledger

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
	"github.com/shardkeeper/shardkeeper/internal/model/object"
	"github.com/shardkeeper/shardkeeper/shard"
)

// Term is one leader's right to write. Its methods fail with ErrFenced once
// another term has begun.
type Term struct {
	ledger             *Ledger
	incarnation, token string
}

// checkTerm starts the scripts of a Term.
//
//	args: the term
const checkTerm = checkIncarnation + `
if get(meta, 'term') ~= take() then return {'fenced'} end
`

// args: the term that was seen, the new term, the leader
const beginTermScript = checkIncarnation + serverID + `
local seen, term, leader, current = take(), take(), take(), get(meta, 'term')
if current ~= seen and current ~= term then return {'fenced'} end
redis.call('HSET', meta, 'term', term, 'leader', leader, 'pulse', decimal(clock()), 'server', serverID())
if current ~= term then redis.call('HDEL', plan, 'bulletinID', 'bulletin') end
return {'ok'}
`

// BeginTerm starts a term, unless another has begun or ended since seen was read.
// The caller makes sure that it holds the Lease after that read.
func (l *Ledger) BeginTerm(ctx context.Context, seen State, leader string) (*Term, error) {
	term := &Term{ledger: l, incarnation: seen.Incarnation, token: NewToken()}
	_, err := l.run(ctx, scriptCall{script: beginTermScript, incarnation: seen.Incarnation, args: []any{seen.Term, term.token, leader}})
	return term, err
}

// Matches reports whether a state was read during the term.
func (t *Term) Matches(state State) bool {
	return state.Incarnation == t.incarnation && state.Term == t.token
}

func (t *Term) run(ctx context.Context, script string, keys []string, args ...any) error {
	_, err := t.ledger.run(ctx, scriptCall{script: checkTerm + script, incarnation: t.incarnation, keys: keys, args: append([]any{t.token}, args...)})
	return err
}

// Confirm succeeds if the term has not ended.
func (t *Term) Confirm(ctx context.Context) error { return t.run(ctx, `return {'ok'}`, nil) }

// args: a random ID, the bulletin
const setLeaderStatusScript = `
redis.call('HSET', plan, 'bulletinID', take(), 'bulletin', take())
return {'ok'}
`

// SetLeaderStatus replaces State.Bulletin, until the next term begins.
func (t *Term) SetLeaderStatus(ctx context.Context, bulletin []byte) error {
	return t.run(ctx, setLeaderStatusScript, nil, NewToken(), bulletin)
}

const leaderHeartbeatScript = `
redis.call('HSET', meta, 'pulse', decimal(clock()))
return {'ok'}
`

// Heartbeat shows that the leader is at work.
func (t *Term) Heartbeat(ctx context.Context) error { return t.run(ctx, leaderHeartbeatScript, nil) }

// resignScript leaves a token that nobody holds. An empty term would let a late
// Begin, which saw none, succeed.
//
//	args: a random token
const resignScript = `
redis.call('HSET', meta, 'term', take())
redis.call('HDEL', meta, 'leader', 'pulse')
return {'ok'}
`

// Resign ends the term.
func (t *Term) Resign(ctx context.Context) error { return t.run(ctx, resignScript, nil, NewToken()) }

// Publication is a plan, and the fences that enforce it.
type Publication struct {
	// Replaces is the revision that the plan was made from.
	Replaces string
	// Revision names the new plan. It is a new token if it is empty.
	Revision       string
	Plan           []byte
	PoliciesDigest string
	// Policies may be nil when the replaced revision has the same digest.
	Policies []byte
	// Epochs holds each shard's, by ID. It is empty for a shard with no owner.
	Epochs  []string
	Streams []Stream
	// EverSealed turns the journal on. Until then, findings are being discovered, not changed.
	EverSealed bool
	// Names holds the plan's constraints, by key.
	Names map[string]finding.Constraint
}

// Stream says what may be written about one kind.
type Stream struct {
	Kind         object.Kind
	SelectionKey string
	// Epoch changes whenever the kind is divided differently.
	Epoch   string
	Audited bool
	// Feed is empty when the kind has none, and otherwise lasts as long as the feed.
	Feed       string
	FeedSynced bool
}

// keys: keys.journal
// args: the replaced revision, the new one, the plan, the policies' digest, the
// policies or nothing, then fences and their values
const publishScript = journalFunctions + `
local replaces, revision, body, digest, policies = take(), take(), take(), take(), take()
local current = get(plan, 'revision')
if current == revision then return {'ok'} end
if current ~= replaces then return {'fenced'} end
redis.call('HSET', plan, 'revision', revision, 'plan', body, 'policiesDigest', digest)
if policies ~= '' then redis.call('HSET', plan, 'policies', policies) end
redis.call('HINCRBY', meta, 'commits', 1)
local journalled = get(fences, 'journal') ~= '' and get(meta, 'changes') ~= ''
redis.call('DEL', fences)
while taken < #ARGV do redis.call('HSET', fences, take(), take()) end
if not journalled and get(fences, 'journal') ~= '' then milestone(KEYS[9], '') end
announce('plan')
return {'ok'}
`

// Publish replaces the plan and every fence at once.
func (t *Term) Publish(ctx context.Context, p Publication) error {
	if err := t.SaveConstraintNames(ctx, p.Names); err != nil {
		return err
	}
	args := []any{p.Replaces, cmp.Or(p.Revision, NewToken()), p.Plan, p.PoliciesDigest, p.Policies}
	fence := func(name, value string, set bool) {
		if set && value != "" {
			args = append(args, name, value)
		}
	}
	fence(journalFence, "on", p.EverSealed)
	for id, epoch := range p.Epochs {
		fence(shardFence(shard.ID(id)), epoch, true)
	}
	for _, stream := range p.Streams {
		name := stream.Kind.String() + stream.SelectionKey
		fence(streamFence(name), stream.Epoch, true)
		fence(auditFence(stream.Kind.GroupKind()), stream.Epoch, stream.Audited)
		fence(feedFence(name), stream.Feed, true)
		fence(syncedFence(name), stream.Feed, stream.FeedSynced)
	}
	defer t.ledger.listeners.notify(TopicPlan)
	return t.run(ctx, publishScript, t.ledger.keys.journal(), args...)
}

// args: the worker, the least age of its heartbeat in milliseconds
const expireScript = `
local worker, least = take(), tonumber(take())
local beat = tonumber(string.match(get(members, worker), '^%S+ (%d+)') or '')
if beat and clock() - beat >= least then
  for _, key in ipairs({members, reports, chains}) do redis.call('HDEL', key, worker) end
end
return {'ok'}
`

// ExpireWorker removes a worker that has sent no heartbeat since it was read as member.
func (t *Term) ExpireWorker(ctx context.Context, worker string, member Member) error {
	return t.run(ctx, expireScript, nil, worker, member.Age.Milliseconds())
}

// sweepFindingsScript does nothing if the caller lacks a constraint, whose index would stay.
//
//	keys: keys.journal, keys.findings, then keys.rule for each constraint
//	args: the kind's fence, the prefix of its counts, then the constraints
const sweepFindingsScript = journalFunctions + `
local fence, prefix = take(), take()
if get(fences, fence) ~= '' then return {'ok'} end
local known, fields = {}, {}
while taken < #ARGV do known[take()] = true end
for _, field in ipairs(redis.call('HKEYS', counts)) do
  if string.sub(field, 1, #prefix) == prefix then
    if not known[string.sub(field, #prefix + 1, string.find(field, '\0', #prefix + 1, true) - 1)] then return {'ok'} end
    fields[#fields + 1] = field
  end
end
for i = 10, #KEYS do redis.call('UNLINK', KEYS[i]) end
for _, field in ipairs(fields) do redis.call('HDEL', counts, field) end
if #fields > 0 and get(fences, 'journal') ~= '' then milestone(KEYS[9], prefix) end
return {'ok'}
`

// SweepFindings removes the findings on a kind, unless the plan audits it or the counts are out of date.
func (t *Term) SweepFindings(ctx context.Context, kind schema.GroupKind, counts []Count) error {
	keys, args := append(t.ledger.keys.journal(), t.ledger.keys.findings(kind)...), []any{auditFence(kind), kind.String() + separator}
	for _, count := range counts {
		if count.Kind == kind {
			keys, args = append(keys, t.ledger.keys.constraintIndex(kind, count.Constraint)), append(args, count.Constraint)
		}
	}
	return t.run(ctx, sweepFindingsScript, keys, args...)
}

// keys: keys.feed
// args: the feed's fence, its name
const sweepFeedScript = `
if get(fences, take()) ~= '' then return {'ok'} end
redis.call('UNLINK', KEYS[9], KEYS[10], KEYS[11])
redis.call('HDEL', feeds, take())
return {'ok'}
`

// SweepFeed removes one of State.Feeds, unless the plan has it.
func (t *Term) SweepFeed(ctx context.Context, name string) error {
	return t.run(ctx, sweepFeedScript, t.ledger.keys.feed(name), feedFence(name), name)
}
