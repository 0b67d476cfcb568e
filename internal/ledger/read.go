package ledger

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shardkeeper/shardkeeper/internal/model/object"
)

// ReadOptions selects what Read returns besides the leader, the plan, the feeds' stamps and the previews.
type ReadOptions struct {
	Policies bool
	// Pool selects members, their reports, counts, the journal's end and the leader's status.
	Pool bool
}

// State is the ledger at one moment, without findings and feeds.
type State struct {
	Incarnation string
	// Leader is empty while nobody has led in this incarnation, or after a resignation.
	Term, Leader       string
	LeaderHeartbeatAge time.Duration
	// Revision changes with each published plan.
	Revision       string
	Plan           []byte
	PoliciesDigest string
	Policies       []byte
	Members        map[string]Member
	Counts         []Count
	// Journal is the end of the journal, and AnnouncedAt what Term.MarkAnnounced has stored.
	Journal     JournalPosition
	AnnouncedAt time.Time
	// MigratedRecords counts the records of format 1 that have gained their object's metadata, which the journal does not show.
	MigratedRecords int64
	// LeaderStatusID changes with each LeaderStatus.
	LeaderStatusID string
	LeaderStatus   []byte
	// Feeds holds a stamp for each stored feed by stream, and for stored partitions by PartitionsID. It changes with each commit.
	Feeds map[string]string
	// Previews holds the IDs of the open previews.
	Previews []string
	// Damage says why the ledger was emptied, until the next term begins.
	Damage string

	// commits counts commits and publications. A lower count than before shows that Redis has lost a write.
	commits int64
}

// Member is a worker that has joined.
type Member struct {
	// Age is the time since its last heartbeat.
	Age                   time.Duration
	Session, ReportDigest string
	Report                []byte
}

// Count is the number of stored findings with one kind, constraint and enforcement action.
type Count struct {
	Kind schema.GroupKind
	// Constraint is the constraint's key.
	Constraint string
	Action     string
	Error      bool
	Findings   int
}

// readScript starts the first incarnation if there is none. It returns ” for each body that the caller has already.
//
//	args:  Format, a new incarnation, known commits, known revision, known policies digest or '-' to skip the policies,
//	       '1' for ReadOptions.Pool, known leader status ID, then the known report digests
//	ok:    the time, incarnation, commits, term, leader, its heartbeat, revision, plan, policies digest, policies, previews, damage,
//	       then lists that each start with their length: (stream, stamp) pairs; and for the pool (worker, member, report)
//	       triples, (count, findings) pairs, and (migrated records, journal number, journal time, announcedAt, status ID, status)
//	fails: 'format' and the stored format; 'lost-write' if there are fewer commits than the caller knows; 'damaged'
const readScript = formatFunctions + sumFunctions + `
local format, fresh, knownCommits, knownRevision, knownPolicies, pool = take(), take(), take(), take(), take(), take()
if get(meta, 'incarnation') == '' then
  redis.call('DEL', fences, members, reports, lastCommits)
  redis.call('HSET', meta, 'format', format, 'incarnation', fresh, 'lengths', 'on')
elseif not tonumber(get(meta, 'format')) then
  return {'damaged', 'it names no format'}
elseif not readable(get(meta, 'format')) then
  return {'format', get(meta, 'format')}
end
local incarnation, commits = get(meta, 'incarnation'), get(meta, 'commits')
if incarnation == ARGV[1] and (tonumber(commits) or 0) < tonumber(knownCommits) then return {'lost-write'} end

local revision, policies = get(plan, 'revision'), get(plan, 'policiesDigest')
local planBody = revision ~= knownRevision and get(plan, 'plan')
local policiesBody = knownPolicies ~= '-' and policies ~= knownPolicies and get(plan, 'policies')
if (planBody and not hasItsSum('plan', planBody)) or (policiesBody and not hasItsSum('policies', policiesBody)) then
  return {'damaged', 'the plan or the policies differ from their checksum'}
end
local answer = {'ok', decimal(clock()), incarnation, commits, get(meta, 'term'), get(meta, 'leader'), get(meta, 'pulse'),
  revision, planBody or '', policies, policiesBody or '', get(meta, 'previews'), get(meta, 'damage')}
local function add(items)
  answer[#answer + 1] = decimal(#items)
  for _, item in ipairs(items) do answer[#answer + 1] = item end
end
add(redis.call('HGETALL', feeds))
if pool ~= '1' then return answer end

local knownStatusID, statusID = take(), get(plan, 'bulletinID')
local known, workers = {}, {}
for i = taken + 1, #ARGV do known[ARGV[i]] = true end
local all = redis.call('HGETALL', members)
for i = 1, #all, 2 do
  if not dropUnmigrated(all[i], all[i + 1]) then
    workers[#workers + 1] = all[i]
    workers[#workers + 1] = all[i + 1]
    workers[#workers + 1] = known[string.match(all[i + 1], '(%S+)$')] and '' or get(reports, all[i])
  end
end
add(workers)
local allCounts = redis.call('HGETALL', counts)
if sumOfCounts(allCounts) ~= (tonumber(get(meta, 'findings')) or 0) and get(meta, 'lengths') ~= '' then
  return {'damaged', 'the counts do not add up to the number of findings'}
end
add(allCounts)
add({get(meta, 'migrated'), get(meta, 'changes'), get(meta, 'changedAt'), get(meta, 'announcedAt'),
  statusID, statusID ~= knownStatusID and get(plan, 'bulletin') or ''})
return answer
`

// Read returns the current state. last must be zero, or have been read with the same options.
// Read reuses its unchanged bodies, and compares with it to notice a rewind.
func (l *Ledger) Read(ctx context.Context, last State, options ReadOptions) (State, error) {
	state, err := l.read(ctx, last, options)
	// The first retry may still find damage, if the first read knew an earlier incarnation.
	for retries := 0; retries < 2 && errors.Is(err, ErrNewIncarnation); retries++ {
		state, err = l.read(ctx, State{}, options)
	}
	return state, err
}

func (l *Ledger) read(ctx context.Context, last State, options ReadOptions) (State, error) {
	knownPolicies := "-"
	if options.Policies {
		knownPolicies = last.PoliciesDigest
	}
	args := []any{Format, NewToken(), last.commits, last.Revision, knownPolicies, options.Pool, last.LeaderStatusID}
	reports := map[string][]byte{}
	for _, member := range last.Members {
		args = append(args, member.ReportDigest)
		reports[member.ReportDigest] = member.Report
	}
	answer, err := l.run(ctx, readScript, last.Incarnation, nil, args...)
	if err != nil {
		return last, err
	}

	now := answer.number()
	state := State{
		Incarnation: answer.text(), commits: answer.number(),
		Term: answer.text(), Leader: answer.text(), LeaderHeartbeatAge: age(now, answer.number()),
		Revision: answer.text(), Plan: []byte(answer.text()),
		PoliciesDigest: answer.text(), Policies: []byte(answer.text()), Previews: strings.Fields(answer.text()),
		Damage: answer.text(), Feeds: answer.list().pairs(), Members: map[string]Member{},
	}
	if state.Revision == last.Revision {
		state.Plan = last.Plan
	}
	if l.guard != nil {
		plan := Plan{Revision: state.Revision, Body: state.Plan}
		l.lastPlan.Store(&plan)
		if err := l.guard(ctx, plan); err != nil {
			return last, err
		}
	}
	if state.PoliciesDigest == last.PoliciesDigest {
		state.Policies = last.Policies
	}
	for workers := answer.list(); len(workers) > 0; {
		id, fields, report := workers.text(), reply(strings.Fields(workers.text())), []byte(workers.text())
		member := Member{Session: fields.text(), Age: age(now, fields.number()), ReportDigest: fields.text(), Report: report}
		if known, found := reports[member.ReportDigest]; found {
			member.Report = known
		} else if member.ReportDigest != "-" && member.ReportDigest != string(object.Sum(report)) {
			return last, l.replaceIncarnation(ctx, state.Incarnation)
		}
		state.Members[id] = member
	}
	for counts := answer.list(); len(counts) > 0; {
		fields := reply(strings.Split(counts.text(), separator))
		count := Count{Kind: schema.ParseGroupKind(fields.text()), Constraint: fields.text(), Findings: int(counts.number())}
		count.Action, count.Error = strings.CutSuffix(fields.text(), errorSuffix)
		state.Counts = append(state.Counts, count)
	}
	rest := answer.list()
	state.MigratedRecords = rest.number()
	state.Journal = JournalPosition{Number: rest.number(), Time: rest.time()}
	state.AnnouncedAt = rest.time()
	state.LeaderStatusID, state.LeaderStatus = rest.text(), []byte(rest.text())
	if state.LeaderStatusID == last.LeaderStatusID {
		state.LeaderStatus = last.LeaderStatus
	}
	return state, nil
}
