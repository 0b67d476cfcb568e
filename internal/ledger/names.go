package ledger

import (
	"context"
	"strings"

	"github.com/shardkeeper/shardkeeper/internal/model/finding"
)

// maxDeletedNames is how many deleted constraints keep their names.
const maxDeletedNames = 1000

// saveNamesScript adds or refreshes names, and drops the oldest.
//
//	keys:  the names
//	args:  how many to keep, then the members
const saveNamesScript = `
local most, now = tonumber(take()), decimal(clock())
while taken < #ARGV do redis.call('ZADD', KEYS[9], now, take()) end
local surplus = redis.call('ZCARD', KEYS[9]) - most
if surplus > 0 then redis.call('ZREMRANGEBYRANK', KEYS[9], 0, decimal(surplus - 1)) end
return {'ok'}
`

// saveConstraintNames stores the names of a plan's constraints, by key, because the journal still
// refers to a constraint after it has left the plan.
func (t *Term) saveConstraintNames(ctx context.Context, names map[string]finding.Constraint) error {
	if len(names) == 0 {
		return nil
	}
	args := []any{len(names) + maxDeletedNames}
	for key, c := range names {
		args = append(args, key+separator+c.Kind+separator+c.Name)
	}
	return t.run(ctx, saveNamesScript, t.ledger.keys.single("names"), args...)
}

// namesScript:
//
//	keys:  the names
//	ok:    the members
const namesScript = checkIncarnation + `
local answer = redis.call('ZRANGE', KEYS[9], 0, -1)
table.insert(answer, 1, 'ok')
return answer
`

// ConstraintNames returns the constraints of the current plan and of recent ones, by key.
func (l *Ledger) ConstraintNames(ctx context.Context, incarnation string) (map[string]finding.Constraint, error) {
	answer, err := l.run(ctx, namesScript, incarnation, l.keys.single("names"))
	names := make(map[string]finding.Constraint, len(answer))
	for _, member := range answer {
		fields := reply(strings.SplitN(member, separator, 3))
		key := fields.text()
		names[key] = finding.Constraint{Kind: fields.text(), Name: fields.text()}
	}
	return names, err
}
