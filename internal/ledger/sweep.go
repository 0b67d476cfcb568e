package ledger

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// sweepFindingsScript does nothing if the kind is audited, or if the caller has missed a constraint, whose index would remain.
//
//	keys:  the journal, keys.findings, then keys.constraintIndex for each constraint
//	args:  the kind's audit fence, the prefix of its counts, then the constraints
const sweepFindingsScript = journalFunctions + roomFunctions + `
local fence, prefix = take(), take()
if get(fences, fence) ~= '' then return {'ok'} end
local constraints, known, fields = {}, {}, {}
while taken < #ARGV do constraints[#constraints + 1] = take() end
for _, constraint in ipairs(constraints) do known[constraint] = true end
for _, field in ipairs(redis.call('HKEYS', counts)) do
  if string.sub(field, 1, #prefix) == prefix then
    if not known[string.sub(field, #prefix + 1, string.find(field, '\0', #prefix + 1, true) - 1)] then return {'ok'} end
    fields[#fields + 1] = field
  end
end
for i = 10, #KEYS do
  if i >= 12 then addTo(meta, 'bytes:' .. constraints[i - 11], -storedBytes(nameOf(KEYS[i]))) end
  drop(KEYS[i])
end
for _, field in ipairs(fields) do
  addTo(meta, 'findings', -(tonumber(get(counts, field)) or 0))
  redis.call('HDEL', counts, field)
end
if #fields > 0 and get(fences, 'journal') ~= '' then appendMarker(KEYS[9], prefix) end
return {'ok'}
`

// SweepFindings removes the findings on a kind, unless the plan audits it or the counts are out of date.
func (t *Term) SweepFindings(ctx context.Context, kind schema.GroupKind, counts []Count) error {
	keys := append(t.ledger.keys.single("journal"), t.ledger.keys.findings(kind)...)
	args := []any{auditFence(kind), kind.String() + separator}
	for _, count := range counts {
		if count.Kind == kind {
			keys = append(keys, t.ledger.keys.constraintIndex(kind, count.Constraint))
			args = append(args, count.Constraint)
		}
	}
	return t.run(ctx, sweepFindingsScript, keys, args...)
}

// sweepFeedScript does nothing if the plan has the feed.
//
//	keys:  keys.feed
//	args:  the feed's fence, the stream
const sweepFeedScript = lengthFunctions + `
if get(fences, take()) ~= '' then return {'ok'} end
for i = 9, 11 do drop(KEYS[i]) end
change('HDEL', feeds, take())
saveLengths()
return {'ok'}
`

// SweepFeed removes one of State.Feeds, which may be a stream's partitions, unless the plan has it.
func (t *Term) SweepFeed(ctx context.Context, name string) error {
	return t.run(ctx, sweepFeedScript, t.ledger.keys.feed(name), feedFence(name), name)
}
